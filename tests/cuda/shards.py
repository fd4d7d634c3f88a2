"""A pytest plugin that runs one share of the tests."""


def pytest_addoption(parser):
    parser.addoption("--shard", default="1/1", metavar="I/N", help="run the I-th of every N tests")


def pytest_collection_modifyitems(config, items):
    number, count = map(int, config.getoption("shard").split("/"))
    config.hook.pytest_deselected(items=[t for i, t in enumerate(items) if i % count != number - 1])
    items[:] = items[number - 1 :: count]
