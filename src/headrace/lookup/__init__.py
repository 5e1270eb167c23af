"""The public names of `tf.lookup`."""

from headrace._src.api.lookup import (
    KeyValueTensorInitializer as KeyValueTensorInitializer,
    StaticHashTable as StaticHashTable,
    StaticVocabularyTable as StaticVocabularyTable,
    TextFileIndex as TextFileIndex,
    TextFileInitializer as TextFileInitializer,
)
from headrace._src.base.namespace import children as _children

__getattr__ = _children(__name__)
