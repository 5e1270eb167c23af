from headrace._src.custom.definition import op as op
from headrace._src.debugger.compilation import (
    why_interpreted as why_interpreted,
    why_recompiled as why_recompiled,
    why_retraced as why_retraced,
)
from headrace._src.debugger.executed import executed_ops as executed_ops
from headrace._src.debugger.gradients import none_gradients as none_gradients, why_none as why_none
from headrace._src.debugger.picture import draw_graph as draw_graph
from headrace._src.debugger.stages import stages as stages
from headrace._src.debugger.stepper import Stepper as Stepper
from headrace._src.debugger.tensor_layout import tensor_layout as tensor_layout
from headrace._src.profiler.report import profile as profile
