"""Attention operators and layers, on plain tensors."""

from sciuq.nn.attention import attend as attend
from sciuq.nn.attention import attend_through as attend_through
from sciuq.nn.attention import stochastic_attention
from sciuq.nn.attention import with_disagreement as with_disagreement
from sciuq.nn.diffusion import OWN_RANK as OWN_RANK
from sciuq.nn.diffusion import RANK as RANK
from sciuq.nn.diffusion import Kernel as Kernel
from sciuq.nn.diffusion import Spread as Spread
from sciuq.nn.diffusion import variates as variates
from sciuq.nn.draws import check_nu as check_nu
from sciuq.nn.draws import sample_weights as sample_weights
from sciuq.nn.flash import FlashCall as FlashCall
from sciuq.nn.flash import Unfollowed as Unfollowed
from sciuq.nn.flex_operator import flex as flex
from sciuq.nn.flex_operator import flex_through as flex_through
from sciuq.nn.function import ArrayFunction as ArrayFunction
from sciuq.nn.function import as_arrays as as_arrays
from sciuq.nn.function import as_tensors as as_tensors
from sciuq.nn.function import has_tensors as has_tensors
from sciuq.nn.function import model_name as model_name
from sciuq.nn.levy import levy_attention, sample_levy_attention
from sciuq.nn.levy_layer import LevyAttention
from sciuq.nn.poisson import MOST_RATE as MOST_RATE
from sciuq.nn.poisson import PEAK as PEAK
from sciuq.nn.poisson import log_doubt as log_doubt
from sciuq.nn.poisson import log_phi as log_phi
from sciuq.nn.poisson import poisson_quantile as poisson_quantile
from sciuq.nn.sessions import is_session as is_session
from sciuq.nn.sessions import let_sessions_pickle as let_sessions_pickle
from sciuq.nn.sessions import onnx_file_digest as onnx_file_digest
from sciuq.nn.sessions import session_digest as session_digest
from sciuq.nn.upstream import ATEN_COPIES as ATEN_COPIES
from sciuq.nn.upstream import ATEN_SOFTMAXES as ATEN_SOFTMAXES
from sciuq.nn.upstream import eager_on_this_thread as eager_on_this_thread
from sciuq.nn.upstream import is_flex as is_flex
from sciuq.nn.upstream import is_under_vmap as is_under_vmap
from sciuq.nn.upstream import shallow_copy as shallow_copy
from sciuq.nn.upstream import tree_flatten as tree_flatten
from sciuq.nn.upstream import tree_leaves as tree_leaves
from sciuq.nn.upstream import tree_map as tree_map
from sciuq.nn.upstream import tree_map_only as tree_map_only
from sciuq.nn.upstream import uncompiled as uncompiled
from sciuq.nn.upstream import version_of as version_of

__all__ = ["LevyAttention", "levy_attention", "sample_levy_attention", "stochastic_attention"]
