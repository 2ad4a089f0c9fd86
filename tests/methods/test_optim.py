"""The PAGE optimizer in a user's own loop."""

import io

import numpy as np
import pytest
import torch
from torch import nn

from flower_dasa import PAGE
from tests.methods import naive

LASSO = naive.Lasso(agents=1, rows=16, strength=0.0)


def steps(model, optimizer, iterations):
    for k in iterations:
        inputs, targets = (part[0] for part in LASSO.draw(k, optimizer.batch_size))

        def closure(inputs=inputs, targets=targets):
            loss = nn.functional.mse_loss(model(inputs), targets)
            loss.backward()
            return loss

        optimizer.step(closure)
    return naive.flat(model.state_dict())


def test_it_is_the_slides_algorithm():
    estimator, x = naive.page(LASSO, 9, 3, lambda k: 3 / 12), LASSO.start()
    for k in range(60):
        x = x - 0.03 * estimator(x, k)
    model = LASSO.model()
    got = steps(model, PAGE(model.parameters(), lr=0.03, large_batch=9), range(60))
    np.testing.assert_allclose(got, x[0], rtol=0, atol=1e-12)


@pytest.mark.parametrize("pause", [0, 7, 8])
def test_a_saved_state_continues_exactly(pause):
    model, other = LASSO.model(), LASSO.model()
    optimizer = PAGE(model.parameters(), lr=0.03, large_batch=9, seed=3)
    steps(model, optimizer, range(pause))
    file = io.BytesIO()
    torch.save((model.state_dict(), optimizer.state_dict()), file)
    restored = PAGE(other.parameters(), lr=1.0, large_batch=100)
    weights, state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    other.load_state_dict(weights)
    restored.load_state_dict(state)
    assert (steps(other, restored, range(pause, 30)) == steps(model, optimizer, range(pause, 30))).all()


def test_both_points_have_one_dropout_mask():
    weight, masks = nn.Parameter(torch.ones(64)), []
    optimizer = PAGE([weight], lr=0.1, large_batch=4, probability=1e-9)

    def closure():
        masks.append(nn.functional.dropout(torch.ones(64)).tolist())
        weight.sum().backward()

    for _ in range(3):
        optimizer.step(closure)
    assert masks[0] != masks[1] == masks[2] != masks[3] == masks[4]


def test_groups_schedulers_and_frozen_weights():
    fast, slow, unused, frozen, late = (nn.Parameter(torch.zeros(())) for _ in range(5))
    groups = [{"params": [fast, unused, frozen.requires_grad_(False)]}, {"params": [slow], "lr": 0.25}]
    optimizer = PAGE(groups, lr=1.0, large_batch=4, probability=1e-9)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    for _ in range(2):
        optimizer.step(lambda: (fast + slow + frozen).backward())
        scheduler.step()
    assert [weight.item() for weight in (fast, slow, unused, frozen)] == [-1.5, -0.375, 0, 0]
    assert optimizer.batch_size == 2
    optimizer.add_param_group({"params": [late]})
    assert optimizer.batch_size == 4


@pytest.mark.parametrize("wrong", [{"lr": -1}, {"large_batch": 0}, {"small_batch": 0}, {"probability": 1.5}])
def test_a_bad_argument_is_named(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        PAGE(LASSO.model().parameters(), **{"lr": 0.1, "large_batch": 4} | wrong)


def test_a_closure_that_leaves_no_gradient_is_refused():
    model = nn.Linear(2, 1)
    with pytest.raises(RuntimeError, match="backward"):
        PAGE(model.parameters(), lr=0.1, large_batch=4).step(lambda: model(torch.ones(2)).sum())
