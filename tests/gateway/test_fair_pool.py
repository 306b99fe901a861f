import asyncio
from random import Random

import pytest

from maf_gateway.admission.pool import FairPool
from maf_gateway.admission.scheduler import Scheduler


def fill(pool, owner):
    return sum(pool.try_take(owner) for _ in range(pool.capacity))


@pytest.mark.parametrize(("capacity", "share"), [(1, 1), (2, 1), (8, 6), (2048, 1536)])
def test_one_owner_leaves_room_unless_it_is_alone(capacity, share):
    pool = FairPool(capacity)
    assert fill(pool, "a") == share
    pool.resize(capacity, is_shared=False)
    assert fill(pool, "a") == capacity - share


async def test_greedy_owners_end_with_equal_shares():
    pool = FairPool(100)
    held = {"a": fill(pool, "a"), "b": fill(pool, "b")}
    waiting = {name: [] for name in held}
    for _ in range(300):
        for name in held:
            waiting[name] += [asyncio.create_task(pool.take(name, 1, 60)) for _ in range(2)]
            await asyncio.sleep(0)
            pool.give_back(name)
            held[name] -= 1
    await asyncio.sleep(0.01)
    for name, tasks in waiting.items():
        held[name] += sum(task.done() for task in tasks)
        for task in tasks:
            task.cancel()
    assert abs(held["a"] - held["b"]) <= 1
    assert pool.try_take("newcomer")


@pytest.mark.parametrize("seed", range(10))
async def test_nothing_leaks_and_the_capacity_holds_whatever_is_cancelled(seed):
    dice, pool = Random(seed), FairPool(50, max_waiting=20)

    async def user():
        owner, amount = dice.choice("abc"), dice.randint(1, 30)
        if await pool.take(owner, amount, dice.choice([0, 0.001, 60])):
            try:
                assert pool.used <= 50
                await asyncio.sleep(dice.choice([0, 0.001]))
            finally:
                pool.give_back(owner, amount)

    users = [asyncio.create_task(user()) for _ in range(100)]
    for _ in range(40):
        await asyncio.sleep(0)
        dice.choice(users).cancel()
    ends = await asyncio.gather(*users, return_exceptions=True)
    assert not [end for end in ends if isinstance(end, Exception)]
    assert (pool.used, fill(pool, "a")) == (0, 38)


async def test_a_newcomer_starts_before_a_flood_has():
    scheduler, started = Scheduler(), []

    async def request(owner):
        if turn := scheduler.arrive(owner):
            await turn
        started.append(owner)

    await request("quiet")
    await asyncio.gather(*map(request, ["flood"] * 500 + ["quiet"] * 3))
    assert started[:10].count("quiet") == 4
