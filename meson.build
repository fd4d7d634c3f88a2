project(
  'convkit', 'c',
  version: '0.1.0',
  meson_version: '>=1.4',
  default_options: ['buildtype=release', 'b_ndebug=if-release', 'c_std=gnu11'],
)

py = import('python').find_installation(pure: false)

# The kernel sources are installed too: a checkout compares them with its own to tell
# whether the installed binaries are current (see convkit/_ext/__init__.py).
install_subdir(
  'convkit',
  install_dir: py.get_install_dir(),
  install_tag: 'python-runtime',
  exclude_directories: run_command(
    py, '-c',
    '''import pathlib
root = pathlib.Path("convkit")
for package in root.rglob("__init__.py"):
    print((package.parent.relative_to(root) / "__pycache__").as_posix())''',
    check: true,
  ).stdout().split(),
)

subdir('convkit/_ext')
