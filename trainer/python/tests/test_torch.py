import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose

import oarlock

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

SGD = {"optimizer": "sgd", "lr": 0.1, "batch": 16, "epochs": 2, "shuffle": False}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def numbers(rows=40):
    return {"x": torch.randn(rows, 4), "label": torch.randint(3, (rows,))}


def train_in_torch(net, inputs, label, loss):
    optimizer, losses = torch.optim.SGD(net.parameters(), SGD["lr"]), []
    for *batch, truth in [*zip(*(each.split(SGD["batch"]) for each in (*inputs, label)), strict=True)] * SGD[
        "epochs"
    ]:
        optimizer.zero_grad()
        losses.append(loss(net(*batch), truth))
        losses[-1].backward()
        optimizer.step()
    return [each.item() for each in losses]


class Tied(nn.Module):
    """Has a tied weight, a frozen one, an unused one, a constant buffer, and two batch norms, of which one is fixed."""

    def __init__(self):
        super().__init__()
        self.items, self.head = nn.Embedding(7, 4), nn.Linear(4, 7)
        self.head.weight = self.items.weight
        self.frozen, self.unused = (
            nn.Linear(4, 4).requires_grad_(False),
            nn.Linear(2, 2).requires_grad_(False),
        )
        self.norm, self.fixed = nn.BatchNorm1d(4), nn.BatchNorm1d(4).eval()
        self.register_buffer("shift", torch.randn(4))

    def forward(self, x, ids):
        return self.head(self.fixed(self.norm(self.frozen(x) * self.items(ids)).tanh() + self.shift))


def test_weights_and_buffers_end_as_in_torch():
    net, x, ids, label = Tied(), torch.randn(40, 4), torch.randint(7, (40,)), torch.randint(7, (40,))
    expected = copy.deepcopy(net)

    def penalised(module):
        return lambda out, y: F.cross_entropy(out, y) + 0.1 * module.head.bias.square().sum()

    losses = train_in_torch(expected, (x, ids), label, penalised(expected))
    # The exporter gives one of its own values the name `embedding` too.
    data = {"x": x.double().numpy(), "label": label, "embedding": ids}
    history = oarlock.fit(net, data, loss=penalised(net), eval_data=data, places=3, out="run", **SGD)
    assert_allclose(history["loss"], losses, rtol=1e-4)
    torch.testing.assert_close(net.state_dict(), expected.state_dict(), atol=1e-5, rtol=1e-4)
    assert net.head.weight is net.items.weight
    assert net.head.weight.grad is None
    assert (net.norm.training, net.fixed.training) == (True, False)
    with torch.no_grad():
        logits = net.eval()(x, ids)
        assert history["eval"][-1]["loss"] == pytest.approx(penalised(net)(logits, label).item(), rel=1e-4)
    assert_allclose(oarlock.load("run").predict({"x": x, "embedding": ids}), logits, atol=1e-5)


def test_dropout_and_noise_pass_the_comparison_and_stay_on():
    class Noisy(nn.Module):
        def __init__(self):
            super().__init__()
            self.attention, self.last = nn.MultiheadAttention(2, 1, 0.5, batch_first=True), nn.Linear(4, 3)

        def forward(self, x):
            pairs = (x + torch.randn_like(x)).view(-1, 2, 2)
            return self.last(F.dropout(self.attention(pairs, pairs, pairs)[0].flatten(1), 0.5, self.training))

    net, data, state = Noisy().eval(), numbers(16), torch.get_rng_state()
    history = oarlock.fit(net, data, loss=F.cross_entropy, **SGD | {"lr": 0})
    assert history["loss"][0] != history["loss"][1]
    assert (net.training, net.attention.dropout) == (False, 0.5)
    assert torch.equal(state, torch.get_rng_state())


def test_a_difference_is_refused_and_the_module_is_untouched():
    net = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 3))
    net[3].weight.register_hook(lambda gradient: gradient * 1.01)
    before = copy.deepcopy(net.state_dict())
    with pytest.raises(oarlock.Error, match=r"step, the gradient of module\.3\.weight is off[^;]*$"):
        oarlock.fit(net, numbers(), loss=F.cross_entropy, **SGD)
    torch.testing.assert_close(net.state_dict(), before, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("calls", "said"), [(0, "keeps no state"), (nn.Buffer(torch.tensor(0)), "module.calls")]
)
def test_state_that_an_export_loses_is_refused(calls, said):
    class WarmingUp(nn.Linear):
        def forward(self, x):
            self.calls += 1
            return super().forward(x) * self.calls

    net = WarmingUp(4, 3)
    net.calls = calls
    with pytest.raises(oarlock.Error, match=said):
        oarlock.fit(net, numbers(), loss=F.cross_entropy, **SGD)


def test_a_tuple_with_a_loss_for_each_row_and_a_frozen_name():
    net, (x, label) = nn.Linear(4, 3), numbers().values()
    expected = copy.deepcopy(net)
    expected.bias.requires_grad_(False)
    train_in_torch(expected, [x], label, F.cross_entropy)
    data = torch.utils.data.TensorDataset(x, label)
    oarlock.fit(net, data, loss=nn.CrossEntropyLoss(reduction="none"), freeze=["b*"], **SGD)
    torch.testing.assert_close(net.state_dict(), expected.state_dict())


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"data": {"x": np.zeros((3, 4)), "y": np.zeros(3)}}, "no entry 'label'"),
        ({"data": {"x": np.zeros((3, 4)), "label": np.zeros(2)}}, "same rows"),
        ({"module": nn.Linear(4, 3).double()}, "float32"),
        ({"module": nn.Linear(4, 3).requires_grad_(False)}, "no parameter to train"),
        ({"lr": -1}, "`lr`"),
        ({"loss": lambda out, y: out.sum() if out.sum() > 0 else out.mean()}, "cannot export"),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_mistakes_are_named(change, said):
    with pytest.raises(oarlock.Error, match=said):
        oarlock.fit(**{"module": nn.Linear(4, 3), "data": numbers(), "loss": F.cross_entropy} | change)


def test_what_a_first_step_does_not_show_is_refused():
    class Cooling(nn.Linear):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return super().forward(x) * (1 if self.calls < 50 else 0.1)

    with pytest.raises(oarlock.Error, match=r"module\.calls changes with each call"):
        oarlock.fit(Cooling(4, 3), numbers(), loss=F.cross_entropy, **SGD)
    net = nn.Linear(4, 3)
    net.bias.register_post_accumulate_grad_hook(lambda bias: None)
    with pytest.raises(oarlock.Error, match=r"module\.bias has a hook"):
        oarlock.fit(net, numbers(), loss=F.cross_entropy, **SGD)


def test_a_run_never_predicts_with_the_training_branch(tmp_path):
    class Switching(nn.Linear):
        def forward(self, x):
            return super().forward(x) if self.training else super().forward(x).softmax(1)

    with pytest.raises(oarlock.Error, match="something else after `eval"):
        oarlock.fit(Switching(4, 3), numbers(), loss=F.cross_entropy, out=tmp_path / "run", **SGD)
    net = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 3))
    oarlock.fit(net, numbers(), loss=F.cross_entropy, eval_data=numbers(), **SGD)
    assert all(layer.training for layer in net.modules())
