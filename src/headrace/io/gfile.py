"""Files and folders. Local paths always work, and URLs do if fsspec is installed."""

from headrace._src.base.files import (
    GFile as GFile,
    copy as copy,
    exists as exists,
    get_registered_schemes as get_registered_schemes,
    glob as glob,
    isdir as isdir,
    join as join,
    listdir as listdir,
    makedirs as makedirs,
    mkdir as mkdir,
    remove as remove,
    rename as rename,
    rmtree as rmtree,
    stat as stat,
    walk as walk,
)
from headrace._src.base.namespace import public as _public

__getattr__, __dir__ = _public(__name__)
