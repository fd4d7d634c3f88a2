# Every source is built once per instruction set; `runtime` picks one when it loads.
# name: [bytes in a vector, vector registers, flags]
if host_machine.cpu_family() == 'x86_64'
  instruction_sets = {
    'baseline': [16, 16, []],
    'avx2': [32, 16, ['-mavx2', '-mfma', '-mf16c']],
  }
  if get_option('emulate_avx512')
    instruction_sets += {'avx512': [64, 32, ['-mavx2', '-mfma', '-mf16c', '-Wno-psabi']]}
  else
    instruction_sets += {
      'avx512': [64, 32, [
        '-mavx512f', '-mavx512vl', '-mavx512bw', '-mavx512dq', '-mfma', '-mf16c',
        '-mprefer-vector-width=512',
      ]],
    }
  endif
elif host_machine.cpu_family() == 'aarch64'
  instruction_sets = {'neon': [16, 32, []]}
else
  instruction_sets = {'baseline': [16, 16, []]}
endif

# Built once per instruction set.
untyped_sources = [
  'rows.c',
]

# Built once per instruction set and arithmetic type.
typed_sources = [
  'product.c',
  'strips.c',
  'winograd.c',
  'move.c',
  'norm.c',
  'panel.c',
  'pool.c',
  'pool_slide.c',
  'overlap.c',
]

# Sanitizers multiply the unrolled code, which would take many minutes to compile. So they get
# less optimisation, and the kernels leave their pointers to ASan alone.
sanitized = get_option('b_sanitize') != 'none'
optimisation = sanitized ? '-O1' : '-O2'
fewer_checks = sanitized ? ['-fno-sanitize=pointer-overflow,null,alignment,object-size'] : []

kernel_libraries = []
foreach name, isa : instruction_sets
  # Contraction is off so that a sum rounds alike wherever it is inlined. The kernels ask
  # for fused multiply-adds by name.
  flags = isa[2] + fewer_checks + [
    optimisation, '-ftree-vectorize', '-ffp-contract=off', '-fno-math-errno', '-fno-strict-aliasing',
    '-DCK_ISA=' + name, '-DCK_VECTOR_BYTES=@0@'.format(isa[0]), '-DCK_REGISTERS=@0@'.format(isa[1]),
  ] + cc.get_supported_arguments('-fvect-cost-model=dynamic')
  if untyped_sources.length() > 0
    kernel_libraries += static_library(
      name, untyped_sources, c_args: flags, gnu_symbol_visibility: 'hidden')
  endif
  foreach type : ['F32', 'F64', 'I64']
    # Few calls reach these builds, and optimising them fully would lengthen every install.
    seldom = type == 'I64' or (name == 'baseline' and instruction_sets.has_key('avx2'))
    kernel_libraries += static_library(
      name + '_' + type, typed_sources,
      c_args: flags + ['-DCK_TYPE_' + type] + (seldom ? ['-O1'] : []),
      gnu_symbol_visibility: 'hidden')
  endforeach
endforeach
