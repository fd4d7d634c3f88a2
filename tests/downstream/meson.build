project('patches', 'c', 'cython')

py = import('python').find_installation(pure: false)
convkit_include = run_command(
  py, '-c', 'import convkit; print(convkit.get_include())', check: true,
).stdout().strip()

foreach name : ['patches', 'probe']
  py.extension_module(name, name + '.pyx', cython_args: ['-I', convkit_include], install: true)
endforeach
