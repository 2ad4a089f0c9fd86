import itertools
import random
import threading

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, Subset, SubsetRandomSampler, TensorDataset

from flower_dasa.errors import InputError, RunError
from flower_dasa.tasks.given import Given
from tests.data.fleet import everything, held_out, one, settings, several


class Noisy(Dataset):
    """An item holds its index, and a number from each of the three global generators."""

    def __init__(self, length):
        self.length, self.reads = length, 0

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        self.reads += 1
        return torch.tensor([index, torch.rand(()), np.random.rand(), random.random()]), index % 3


class Named(list):
    def __init__(self, *names):
        super().__init__((np.zeros(2), label) for label in range(len(names)))
        self.targets, self.class_to_idx = [label for _, label in self], dict(zip(names, itertools.count()))


def sensor(start=0):
    reading = np.zeros(1)
    for count in itertools.count(start):
        reading[0] = count
        yield reading, count % 2


def test_a_dataset_is_read_only_as_far_as_it_is_needed():
    dataset = Noisy(300_000)
    dataset.targets = np.arange(300_000) % 3
    x, y = one(".", 2, Given(train=dataset), standardize=False).draw(0, 4)
    assert dataset.reads < 2100
    assert torch.equal(x[..., 0].long() % 3, y)


def test_augmentation_follows_seed_agent_and_iteration_alone():
    run, given = settings(agents=2, standardize=False, partition="none"), Given(train=Noisy(2))
    (whole,), (_, second) = several(run, [[0, 1]], given)[0], several(run, [[0], [1]], given)[0]
    states = torch.get_rng_state(), np.random.get_state()[1], random.getstate()
    batches = torch.stack([whole.draw(k, 2)[0] for k in range(10)])
    assert torch.equal(second.draw(8, 2)[0][0], batches[8, 1])
    assert batches[..., 1:].unique().numel() == batches[..., 1:].numel()
    assert torch.equal(whole.rows(0, 0, 2)[0][1], whole.rows(0, 1, 2)[0][0])
    assert torch.equal(states[0], torch.get_rng_state())
    assert np.array_equal(states[1], np.random.get_state()[1])
    assert states[2] == random.getstate()


def test_a_dataset_is_partitioned_and_drawn_as_its_arrays_would_be():
    tensors = TensorDataset(torch.arange(40.0)[:, None], torch.arange(40) % 4)
    eager = one(".", 4, Given(train=tensors), partition="sorted", holdout=0.2)
    lazy = one(".", 4, Given(train=Subset(tensors, range(40))), partition="sorted", holdout=0.2)
    for k in range(6):
        torch.testing.assert_close(lazy.draw(k, 3), eager.draw(k, 3))
    torch.testing.assert_close(held_out(lazy), held_out(eager))
    torch.testing.assert_close(everything(lazy), everything(eager))


def test_an_item_of_another_shape_is_named():
    rows = [(torch.zeros(2), 0), (torch.zeros(2), 1), (torch.zeros(3), 1)]
    with pytest.raises(InputError, match=r"row \d: x has shape .* but row \d has"):
        one(given=Given(train=DataLoader(rows)))


def test_a_loader_of_dicts_gives_the_rows_that_its_sampler_would():
    rows = [{"img": torch.full((2,), float(i)), "label": i % 2} for i in range(9)]
    loader = DataLoader(rows, sampler=SubsetRandomSampler([2, 5, 7]))
    assert sorted(everything(one(given=Given(train=loader), standardize=False))[0][:, 0]) == [2, 5, 7]


def test_datasets_that_number_their_classes_differently_are_matched_by_name():
    shards = [DataLoader(Named("ant", "cat")), DataLoader(Named("cat", "dog"))]
    (first, second), _ = several(settings(agents=2), [[0], [1]], Given(train=shards))
    assert first.schema.classes == ("ant", "cat", "dog")
    assert sorted(everything(second)[1]) == [1, 2]


def test_a_function_gives_all_the_data_or_one_agents(tmp_path):
    (tmp_path / "user_data.py").write_text(
        "def whole(): return [[1], [2], [3], [4]], [0, 1, 0, 1]\n"
        "def own(agent, agents): return [[agent], [agents]], [0, 1]\n"
        "def broken(): return 1 / 0\n"
    )
    assert one(tmp_path, 2, train="user_data:whole").sizes == [2, 2]
    x, _, owner = everything(one(tmp_path, 3, train="user_data:own", standardize=False))
    assert sorted(x[owner == 1, 0]) == [1, 3]
    with pytest.raises(InputError, match=r"ZeroDivisionError.*user_data\.py, line 3"):
        one(tmp_path, train="user_data:broken")


def test_an_image_folder(tmp_path):
    for name, colour in (("red", (255, 0, 0)), ("blue", (0, 0, 255))):
        (tmp_path / name).mkdir()
        (tmp_path / name / "._0.png").write_text("not an image")
        for size in (6, 9):
            Image.new("RGB", (size, 8), colour).save(tmp_path / name / f"{size}.PNG")
    with pytest.raises(InputError, match=r"data\.image-size"):
        one(tmp_path, train=".")
    data = one(tmp_path, train=".", image_size=5, standardize=False)
    x, y, _ = everything(data)
    assert (data.schema.classes, x.shape) == (("blue", "red"), (4, 3, 5, 5))
    assert np.array_equal(x[:, 0, 0, 0], 255 * y)
    assert data.schema.encode(tmp_path / "red/9.PNG")[0, :, 0, 0].tolist() == [255, 0, 0]
    (tmp_path / "red/9.PNG").write_text("damaged")
    with pytest.raises(InputError, match=r"cannot read the image .*9\.PNG"):
        one(tmp_path, train=".", image_size=5)


def test_flower_datasets_partitions():
    partitioners = pytest.importorskip("flwr_datasets.partitioner")
    import datasets

    def partitioned(**columns):
        dataset = datasets.Dataset.from_dict(columns | {"label": [0, 1, 1, 0]})
        partitioner = partitioners.IidPartitioner(2)
        partitioner.dataset = dataset.cast_column("label", datasets.ClassLabel(names=["no", "yes"]))
        return Given(train=partitioner)

    pictures = [Image.new("L", (5, 5), shade) for shade in (7, 8, 9, 10)]
    for given in (partitioned(a=[7, 8, 9, 10]), partitioned(img=pictures)):
        data = one(".", 2, given, standardize=False)
        x, y, owner = everything(data)
        assert data.schema.classes == ("no", "yes")
        assert sorted(zip(x.reshape(4, -1)[:, 0], y, owner, strict=True)) == [
            (7, 0, 0),
            (8, 1, 0),
            (9, 1, 1),
            (10, 0, 1),
        ]
    with pytest.raises(InputError, match=r"2 partitions, but network\.agents is 3"):
        one(".", 3, given)


def test_a_stream_gives_each_sample_once_and_keeps_only_its_warm_up():
    data = one(".", 2, Given(train=[sensor(), sensor(1000)]), standardize=False, warm_up=10)
    drawn = torch.cat([data.draw(k, 3)[0][..., 0] for k in range(20)], 1)
    assert drawn.sort().values.tolist() == [list(range(60)), list(range(1000, 1060))]
    assert torch.equal(data.draw(19, 3)[0][..., 0], drawn[:, -3:])
    assert data.sizes == [10, 10]


def test_a_streams_held_out_rows_are_never_trained_on():
    data = one(given=Given(train=sensor), standardize=False, warm_up=10, holdout=0.2)
    assert sorted(held_out(data)[0][:, 0]) == [8, 9]
    assert sorted(data.draw(0, 10)[0].flatten().tolist()) == [*range(8), 10, 11]


def test_a_stream_that_ends_stalls_or_goes_wrong_says_so():
    release = threading.Event()

    def then(finish):
        yield from itertools.islice(sensor(), 4)
        yield from finish()

    def stall():
        release.wait()
        return []

    for finish, error, message in [
        (list, RunError, "ended at iteration 0"),
        (stall, RunError, r"no sample for 0\.5 s"),
        (lambda: 1 / 0, RunError, "ZeroDivisionError"),
        (lambda: [([np.nan], 0)], InputError, "row 4: x holds NaN"),
        (lambda: [([1.0], 7)], InputError, "row 4: the class 7"),
    ]:
        data = one(given=Given(train=then(finish)), warm_up=4, stream_timeout=0.5)
        with pytest.raises(error, match=message):
            data.draw(0, 5)
    release.set()
    with pytest.raises(InputError, match="cannot be partitioned"):
        one(".", 2, Given(train=sensor()))


@pytest.mark.parametrize("targets", [np.exp(np.arange(9) + 0.5), ["y"], ["a"] * 9, None, [[1], [2, 3]]])
def test_a_targets_attribute_that_is_not_the_items_targets_is_passed_over(targets):
    class Listed(list):
        pass

    dataset = Listed((np.ones(2) * i, i + 0.5) for i in range(9))
    dataset.targets = targets
    schema = one(given=Given(train=Subset(dataset, range(9)))).schema
    assert schema.targets.scaling.shift == pytest.approx((4.5,))


def test_a_dataset_class_is_called_as_a_function_is():
    class Own(Noisy):
        def __init__(self, agent):
            super().__init__(5 + agent)

    assert one(".", 2, Given(train=Own)).sizes == [5, 6]


def test_a_path_may_begin_with_a_tilde_that_names_no_user(tmp_path):
    (tmp_path / "~logs").mkdir()
    np.savez(tmp_path / "~logs/a.npz", x=np.eye(4), y=[0, 1, 0, 1])
    assert one(tmp_path, train="~logs/a.npz").sizes == [4]
