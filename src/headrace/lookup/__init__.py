"""Tables that map keys to values, such as words to their numbers."""

from headrace._src.api.lookup import (
    KeyValueTensorInitializer as KeyValueTensorInitializer,
    StaticHashTable as StaticHashTable,
    StaticVocabularyTable as StaticVocabularyTable,
    TextFileIndex as TextFileIndex,
    TextFileInitializer as TextFileInitializer,
)
from headrace._src.base.namespace import public as _public

__getattr__, __dir__ = _public(__name__)
