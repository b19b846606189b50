"""Each expression, exported with both sizes dynamic, gives the module's result at other sizes. None may be wrong."""

import pytest

import clorch as torch
from tests.exporting.test_to_jax import module
from tests.oracle import sample

F = torch.nn.functional
FOLLOW_THE_SIZES = """
    x.cumsum(1) x.var(0) x.std() x.logsumexp(1) x.norm(dim=1) x.max(1) x.argmax(0) x.sort(1) x.flip(1) x.tril(-1)
    x.T.reshape(-1) x[::2] x[1:,:-1] x[-1] x[:,None].expand(-1,3,-1) x.repeat(2,1) x.masked_fill(x>0,0) x.log_softmax(0)
    x.gather(1,x.argsort(1)) x[torch.arange(len(x)),x.argmax(1)] torch.stack([x,x*2],1) torch.einsum('ab,cb->ac',x,x)
    F.pad(x,(1,2)) F.normalize(x)
    F.layer_norm(x,x.shape[1:]) F.cross_entropy(x,x.argmin(1)) F.one_hot(x.argmax(1),x.size(1))
    x@torch.eye(x.size(1)) x+torch.linspace(0,1,x.size(1)) x/x.numel() x.new_zeros(x.size(0)*2+1) x.mean().expand_as(x)
    F.scaled_dot_product_attention(*[x[None,None]]*3,is_causal=True,scale=1.0) x.clone().index_fill_(1,x.argmax(1),0)
    torch.diff(x) x.clone()[:,:1].mul_(2) x.roll(1,1) x.unsqueeze(0).mT.flatten(1) torch.where(x>0,x,x.size(0))
"""
NEED_A_FIXED_SIZE = "F.scaled_dot_product_attention(*[x[None,None]]*3) F.interpolate(x[None],5) x.unbind(0)"


def exported(expression):
    model = module(torch, eval(f"lambda self, x: {expression}"))
    return model, torch.export.export(model, (sample(torch, 8, 6),), dynamic_shapes=([torch.export.Dim.DYNAMIC] * 2,))


@pytest.mark.long
@pytest.mark.parametrize("expression", FOLLOW_THE_SIZES.split())
def test_the_program_follows_the_sizes(expression):
    model, program = exported(expression)
    (rows, _), (columns, _) = program.range_constraints.values()
    assert max(rows, columns) <= 4
    for shape in ((35, 9), (rows, columns), (7, 7)):
        x = sample(torch, *shape)
        torch.testing.assert_close(program.module()(x), model(x), equal_nan=True)


@pytest.mark.parametrize("expression", NEED_A_FIXED_SIZE.split())
def test_what_cannot_follow_them_is_refused(expression):
    with pytest.raises(RuntimeError, match="cannot be exported for every"):
        exported(expression)
