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
  'histogram.c',
  'ranks.c',
]

# Built once per instruction set and arithmetic type.
typed_sources = [
  'product.c',
  'pixels.c',
  'planes.c',
  'activation.c',
  'strips.c',
  'winograd.c',
  'move.c',
  'norm.c',
  'panel.c',
  'pool.c',
  'pool_planes.c',
  'pool_slide.c',
  'overlap.c',
  'circuit.c',
  'cellwise.c',
]

# Built for unsigned types of 8 to 32 bits too, whose cells are only compared and added.
narrow_sources = [
  'circuit.c',
  'cellwise.c',
  'move_narrow.c',
]

# Sanitizers multiply the unrolled code, which would take many minutes to compile. So they get
# less optimisation, and the kernels leave their pointers to ASan alone.
sanitized = get_option('b_sanitize') != 'none'
optimisation = sanitized ? '-O1' : '-O2'
fewer_checks = sanitized ? ['-fno-sanitize=pointer-overflow,null,alignment,object-size'] : []

# Contraction is off so that a sum rounds alike wherever it is inlined. The kernels ask for fused
# multiply-adds by name.
common_flags = fewer_checks + [
  optimisation, '-ftree-vectorize', '-ffp-contract=off', '-fno-math-errno', '-fno-strict-aliasing',
]
if cc.get_id() == 'gcc'
  common_flags += '-fvect-cost-model=dynamic'
  if instruction_sets.has_key('avx512') and cc.compiles(
    '#include "compiler.h"', name: 'parts of immintrin.h',
    args: instruction_sets['avx512'][2] + ['-DCK_FEW_HEADERS', '-I' + meson.current_source_dir()])
    common_flags += '-DCK_FEW_HEADERS'
  endif
else
  # Like GCC, unroll only the loops that ask for it.
  common_flags += cc.get_supported_arguments('-fno-unroll-loops')
endif

kernel_libraries = []
foreach name, isa : instruction_sets
  flags = isa[2] + common_flags + [
    '-DCK_ISA=' + name, '-DCK_VECTOR_BYTES=@0@'.format(isa[0]), '-DCK_REGISTERS=@0@'.format(isa[1]),
  ]
  kernel_libraries += static_library(
    name, untyped_sources, c_args: flags, gnu_symbol_visibility: 'hidden')
  foreach type : ['F32', 'F64', 'I64', 'U32', 'U16', 'U8']
    kernel_libraries += static_library(
      name + '_' + type, type.startswith('U') ? narrow_sources : typed_sources,
      c_args: flags + ['-DCK_TYPE_' + type], gnu_symbol_visibility: 'hidden')
  endforeach
endforeach
