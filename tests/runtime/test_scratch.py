import torch

from flower_dasa import scratch

SHAPE = (3, scratch.LARGE // 8)


def test_memory_is_lent_again_only_when_no_view_of_it_is_left():
    like = torch.empty(0, dtype=torch.float64)
    first = scratch.empty(SHAPE, like).fill_(1)
    address, row = first.data_ptr(), first[1].numpy()
    del first
    second = scratch.empty(SHAPE, like).fill_(2)
    assert (row == 1).all()
    del row
    third = scratch.empty(SHAPE, like)
    assert (third.data_ptr(), third.shape, third.dtype) == (address, SHAPE, like.dtype)
    assert address % 64 == second.data_ptr() % 64 == 0
    scratch.release()
