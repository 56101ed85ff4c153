"""One test for each private name of PyTorch in sciuq/nn/upstream.py."""

from collections import OrderedDict, namedtuple

import pytest
import torch
import torch.nn.functional as F
from graphs import saved, scaling_graph, session_of
from torch import nn
from toys import Function, randn, seeded

from sciuq.nn import upstream


def changed(what):
    return f"PyTorch {torch.__version__} has changed {what}. Mend sciuq/nn/upstream.py."


Pair = namedtuple("Pair", ["first", "second"])
TREE = ([1, None], {"a": Pair(2, "b")}, OrderedDict(c=3))


def test_tree_leaves():
    assert upstream.tree_leaves(TREE) == [1, None, 2, "b", 3], changed("_pytree.tree_leaves")


def test_tree_flatten():
    leaves, structure = upstream.tree_flatten(TREE)
    assert leaves == [1, None, 2, "b", 3], changed("_pytree.tree_flatten")
    assert structure.unflatten(leaves) == TREE, changed("_pytree.TreeSpec.unflatten")


def test_tree_map():
    summed = upstream.tree_map(lambda x, y: x + y, {"a": Pair(1, [2])}, {"a": Pair(10, [20])})
    assert summed == {"a": Pair(11, [22])}, changed("_pytree.tree_map")
    assert isinstance(summed["a"], Pair), changed("how _pytree.tree_map rebuilds named tuples")


def test_tree_map_only():
    doubled = upstream.tree_map_only(int, lambda x: 2 * x, [1, "a", {"b": 2}])
    assert doubled == [2, "a", {"b": 4}], changed("_pytree.tree_map_only")


@pytest.mark.parametrize("name", upstream.ATEN_SOFTMAXES)
def test_aten_softmax(name):
    assert hasattr(torch.ops.aten, name), changed(f"the name of aten.{name}")
    operator, x = getattr(torch.ops.aten, name), randn(3, 4)
    # sciuq reads the axis from the second argument.
    result = operator(x, 0, False) if name == "_softmax" else operator(x, 0)
    assert torch.allclose(result, x.softmax(0)), changed(f"the arguments of aten.{name}")


@pytest.mark.parametrize("name", upstream.ATEN_COPIES)
def test_aten_copy(name):
    assert hasattr(torch.ops.aten, name), changed(f"the name of aten.{name}")
    x = randn(3, 4)
    result = getattr(torch.ops.aten, name)(x, dtype=torch.float64)
    assert torch.equal(result, x.double()), changed(f"the arguments of aten.{name}")


def test_the_count_of_a_tensors_changes():
    before = upstream.version_of(x := torch.zeros(2))
    assert upstream.version_of(x.add_(1)) == before + 1, changed("Tensor._version")


def test_the_module_inside_a_compiled_one():
    model = Function(F.relu)
    compiled = torch.compile(model, backend="eager")
    assert upstream.uncompiled(compiled) is model, changed("OptimizedModule._orig_mod")
    assert upstream.uncompiled(model) is model


@torch.no_grad()
def test_the_flag_that_keeps_an_encoder_layer_off_its_fast_path():
    class Silent(nn.MultiheadAttention):
        def forward(self, query, *args, **kwargs):
            return torch.zeros_like(query), None

    layer, x = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), randn(2, 5, 8)
    layer.self_attn = Silent(8, 2, batch_first=True)
    upstream.avoid_fast_path(layer.self_attn)
    seeded(layer)
    attended = layer.norm1(x)
    expected = layer.norm2(attended + layer.linear2(F.relu(layer.linear1(attended))))
    assert torch.allclose(layer(x), expected, atol=1e-5), changed("_qkv_same_embed_dim")


def test_the_name_and_the_arguments_of_an_operator():
    for operator in (torch.ops.aten.roll, torch.ops.aten.roll.default):
        assert upstream.operator_name(operator) == "aten::roll", changed("how operators are named")
        named = upstream.arguments_by_name(operator, ("x",), {"shifts": 1})
        assert named == {"self": "x", "shifts": 1, "dims": []}, changed("OpOverload._schema")
    assert upstream.operator_name(torch.roll) is None


def test_a_tensor_under_vmap():
    def check(x):
        assert upstream.is_under_vmap(x), changed("_functorch.is_batchedtensor")
        with upstream.indexing_under_vmap():
            return torch.tensor([5, 7])[x]

    assert torch.vmap(check)(torch.tensor([1, 0])).tolist() == [7, 5], changed("mod_index")
    assert not upstream.is_under_vmap(torch.ones(1))


def test_what_flex_attention_hands_to_its_operator():
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    class Noting(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if upstream.is_flex(func):
                seen.append(upstream.flex_mask(args[4]))
            return func(*args, **(kwargs or {}))

    seen, x = [], randn(1, 1, 8, 4)
    given = create_block_mask(lambda b, h, i, j: j <= i, 1, 1, 8, 8, "cpu", BLOCK_SIZE=(2, 4))
    with upstream.eager_on_this_thread(), Noting():
        flex_attention(x, x, x, block_mask=given)
    assert len(seen) == 1, changed("eval_frame._stance, or the operator of flex_attention")
    partial, full = (
        (given.kv_num_blocks, given.kv_indices),
        (given.full_kv_num_blocks, given.full_kv_indices),
    )
    assert seen[0] == (partial, full, 2, 4, given.mask_mod), changed("BlockMask.as_tuple")


def test_the_source_of_a_session(tmp_path):
    graph = scaling_graph({"x": (2,)})
    path = saved(graph, tmp_path / "model.onnx")
    sources = [upstream.session_source(session_of(x)) for x in (graph, path)]
    assert sources == [graph.SerializeToString(), path], "ONNX Runtime has renamed _model_path."


def test_a_shallow_copy_has_its_own_buffers():
    module = nn.BatchNorm1d(2)
    own = upstream.shallow_copy(module)
    own.running_mean = torch.ones(2)
    assert own.weight is module.weight
    assert not module.running_mean.any(), changed("Module._buffers")
