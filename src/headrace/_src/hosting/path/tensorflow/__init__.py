"""`headrace run` puts the folder above this one on PYTHONPATH, so that `import tensorflow` lands here."""

from headrace._src.hosting.alias import install

install(replacing=__file__)
