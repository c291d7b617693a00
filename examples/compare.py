"""Which policy is better, on the same episodes? And is it good enough to ship?"""

from delivery import Delivery
from policies import east_west_first, longest_way_first

import farm

with farm.Farm() as pool:
    ranking = pool.compare([longest_way_first, east_west_first, "random"], env=Delivery, episodes=500)
    print(ranking)
    print("The winner is", ranking.winner)
    print(pool.check(longest_way_first, env=Delivery, score="is_success", at_least=0.9))
