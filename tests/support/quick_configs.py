"""Saves Hydra from repeating itself: the tests compose the same few configs thousands of times.

Only work on the checkout's own config files is remembered, since no test edits those. A real
command, as `runs.command` starts it, has none of this.
"""

import functools
import pickle

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import ConfigRepository
from hydra.core.override_parser.overrides_parser import OverridesParser

from eartune.config.composing import CONFIG_FOLDER


def remember(owner, name, key_of):
    """Make a method give a copy of its earlier result for the same key, unless that is None."""
    method, results = getattr(owner, name), {}

    @functools.wraps(method)
    def remembering(*arguments, **options):
        if (key := key_of(*arguments, **options)) is None:
            return method(*arguments, **options)
        if key not in results:
            results[key] = pickle.dumps(method(*arguments, **options))
        return pickle.loads(results[key])

    setattr(owner, name, remembering)


def is_stock(repository):
    folders = [source.path for source in repository.get_sources() if source.scheme() == "file"]
    return folders == [str(CONFIG_FOLDER)]


def one_file(repository, config_path):
    return config_path if is_stock(repository) else None


def choice_of_files(_, defaults, repo):
    return tuple((each.config_path, each.package) for each in defaults) if is_stock(repo) else None


@functools.cache
def install():
    remember(ConfigRepository, "load_config", one_file)
    remember(ConfigLoaderImpl, "_compose_config_from_defaults_list", choice_of_files)
    remember(OverridesParser, "parse_rule", lambda _, text, rule: (text, rule))
