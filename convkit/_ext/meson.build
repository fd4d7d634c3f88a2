cc = meson.get_compiler('c')

openmp = dependency('openmp', required: get_option('openmp'))
libm = cc.find_library('m', required: false)
numpy = declare_dependency(
  include_directories: include_directories(
    run_command(
      py, '-c',
      'import os, numpy; print(os.path.relpath(numpy.get_include(), "@0@"))'.format(
        meson.current_source_dir()),
      check: true,
    ).stdout().strip(),
    is_system: true,
  ),
  compile_args: ['-DNPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION'],
)

subdir('simd')

# Each .pyx file named here is one extension module.
modules = [
  'mapped',
  'arrange',
  'direct',
  'tiling',
  'weight_grad',
  'winograd',

  'maps',
  'tensor_shape',
  'memo',

  'pool',
  'pool_box',
  'pool_grad',
  'pool_pass',
  'runtime',
  'staging',
  'unpool',

  'blocks',
  'folding',
  'gather',
  'lowering',
  'pages',
]

foreach name : modules
  py.extension_module(
    name,
    name + '.pyx',
    cython_args: [
      '-3', '-I', meson.project_source_root(),
      '-Xboundscheck=False', '-Xwraparound=False', '-Xcdivision=True',
      '-Xinitializedcheck=False', '-Xauto_pickle=False',
    ],
    c_args: [optimisation, '-fno-strict-aliasing']
      + (get_option('emulate_avx512') ? ['-DCK_EMULATE_AVX512'] : []),
    include_directories: include_directories('.'),
    # Only `runtime` holds the kernels and talks to OpenMP; the others call it.
    dependencies: [numpy, libm] + (name == 'runtime' ? [openmp, dependency('threads')] : []),
    link_with: name == 'runtime' ? kernel_libraries : [],
    install: true,
    subdir: 'convkit/_ext',
  )
endforeach
