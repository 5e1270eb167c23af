"""The translations of operators, one file a family. Importing this fills `calls.TRANSLATIONS`."""

from headrace._src.lite.operators import arithmetic, control, custom, layers, movement, recurrent, stablehlo

__all__ = ["arithmetic", "control", "custom", "layers", "movement", "recurrent", "stablehlo"]
