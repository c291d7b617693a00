"""How much wind can a policy stand?"""

from delivery import Delivery
from policies import longest_way_first

import farm

result = farm.sweep(longest_way_first, env=Delivery, vary={"attr.wind": [1, 2, 3]}, episodes=300)
for cell in result.cells:
    print(cell.conditions, f"changes the return by {cell.change:.2f}")
