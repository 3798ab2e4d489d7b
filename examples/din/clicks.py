"""Prints one day of a made-up click log. Usage: clicks.py DAY ROWS

A visitor mostly clicks on items of a kind that they have just seen, so the history tells what the ids alone
cannot. Each day brings new users and items, and retires old ones.
"""

import random
import sys

KINDS = 8
ITEMS, NEW_ITEMS = 400, 40
USERS, NEW_USERS = 2000, 200


def main(day: int, rows: int) -> None:
    draw = random.Random(day)
    items = range(day * NEW_ITEMS, day * NEW_ITEMS + ITEMS)
    print("user,item,kind,seen_items,seen_kinds,price,label")
    for _ in range(rows):
        user, interests = day * NEW_USERS + draw.randrange(USERS), draw.sample(range(KINDS), 2)
        seen = [draw.choice(items[draw.choice(interests) :: KINDS]) for _ in range(draw.randrange(15))]
        item, price = draw.choice(items), round(draw.uniform(5, 50), 2)
        kinds = [other % KINDS for other in seen]
        chance = (0.8 if item % KINDS in kinds else 0.1) * (1 - price / 150)
        histories = ("|".join(map(str, history)) for history in (seen, kinds))
        print(user, item, item % KINDS, *histories, price, int(draw.random() < chance), sep=",")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(int(sys.argv[1]), int(sys.argv[2]))
