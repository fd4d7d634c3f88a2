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

subdir('kernels')

# Each .pyx file named here is one extension module. No two may have the same last name.
modules = [
  'conv/direct', 'conv/layout', 'conv/planes', 'conv/repeats', 'conv/shares',
  'conv/weight_grad', 'conv/winograd',
  'core/arrange', 'core/cache', 'core/pages', 'core/runtime', 'core/staging', 'core/xla',
  'filter/program', 'filter/survey',
  'lowering/col2im', 'lowering/collect',
  'lowering/cutting', 'lowering/gather', 'lowering/im2col',
  'mapped/maps', 'mapped/operations',
  'pool/boxes', 'pool/forward', 'pool/gradients', 'pool/passes', 'pool/unpool',
  'tensor_shape',
]

cython_flags = [
  '-3', '--fast-fail', '-I' + meson.project_source_root(),
  '-Xboundscheck=False', '-Xwraparound=False', '-Xcdivision=True',
  '-Xinitializedcheck=False', '-Xauto_pickle=False', '-Xfreethreading_compatible=True',
  # Functions that `inspect` can read take a fifth of a module. A public one asks for them itself.
  '-Xbinding=False',
]

fs = import('fs')
pyx_files = []
c_files = []
foreach path : modules
  pyx_files += path + '.pyx'
  c_files += fs.name(path) + '.c'
endforeach
translated = custom_target(
  'cython',
  input: pyx_files,
  output: c_files,
  depfile: 'cython.d',
  command: [
    meson.is_cross_build() ? find_program('python3', native: true) : py,
    files('../../tools/translate.py'), cython_flags,
    '--depfile', '@DEPFILE@', '--sources', '@INPUT@', '--targets', '@OUTPUT@',
  ],
)

foreach index : range(modules.length())
  path = modules[index]
  name = fs.name(path)
  py.extension_module(
    name,
    translated[index],
    c_args: [optimisation, '-fno-strict-aliasing']
      # Cython would inline its reader of integers for each field of each plan.
      + (name == 'tensor_shape' ? [] : ['-DCYTHON_USE_PYLONG_INTERNALS=0'])
      + (get_option('emulate_avx512') ? ['-DCK_EMULATE_AVX512'] : []),
    include_directories: include_directories('.'),
    # Only `runtime` holds the kernels and talks to OpenMP; the others call it.
    dependencies: [numpy, libm] + (name == 'runtime' ? [openmp, dependency('threads')] : []),
    link_with: name == 'runtime' ? kernel_libraries : [],
    install: true,
    subdir: fs.parent('convkit/_ext' / path),
  )
endforeach
