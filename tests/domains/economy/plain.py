"""One economy in plain Python, written from the rules in docs/how-to/economy.md. It shares no code."""

from itertools import product

HOURS = [0, 260, 520, 780, 1040]
OFFERS = list(product(range(0, 2501, 500), range(0, 45, 11)))
TAXES = list(product([0, 0.2, 0.4, 0.6, 0.8, 1], repeat=2))


def digits(x):
    return [x % 10**j / 10**j for j in range(1, 11)]


class PlainEconomy:
    def __init__(self, consumers=100, firms=10, interest=0.1, theta=0.01, exponent=0.9, exports=(500, 100)):
        self.interest, self.theta, self.exponent, self.exports = interest, theta, exponent, exports
        self.time, self.income_tax, self.corporate_tax = 0, 0, 0
        self.prices, self.wages = [1000] * firms, [22] * firms
        self.stocks, self.short = [0] * firms, [False] * firms
        self.budgets, self.accounts = [2000] * consumers, [22_000 * consumers] * firms
        self.capital = [5000 if firm < firms // 2 else 10_000 for firm in range(firms)]
        self.alphas = ([0.2, 0.3, 0.4, 0.6, 0.8] * 2)[:firms]
        self.thetas = [theta * (1 - i / consumers) ** (1 / 4) for i in range(consumers)]

    def step(self, choices, offers, taxes):
        goods = range(len(self.prices))
        orders = []
        for choice, budget in zip(choices, self.budgets, strict=True):
            cost = sum(choice[good] * self.prices[good] for good in goods)
            orders.append([choice[good] * (budget / cost if cost > budget else 1) for good in goods])
        for good in goods:
            demand = sum(order[good] for order in orders)
            self.short[good] = demand > self.stocks[good]
            for order in orders:
                order[good] *= self.stocks[good] / demand if self.short[good] else 1

        utilities, tax, labour = [], 0, [0] * len(goods)
        for i, (order, (*_, work, employer)) in enumerate(zip(orders, choices, strict=True)):
            pay = self.wages[employer] * HOURS[work]
            labour[employer] += HOURS[work]
            tax += self.income_tax * pay
            spent = sum(order[good] * self.prices[good] for good in goods)
            self.budgets[i] += pay * (1 - self.income_tax) - spent
            pleasure = sum((c + 1) ** self.exponent - 1 for c in order) / self.exponent
            utilities.append(pleasure - self.thetas[i] * HOURS[work] / 2)

        profits = []
        for firm in goods:
            sold = sum(order[firm] for order in orders)
            if self.prices[firm] >= self.exports[0]:
                sold += min(self.exports[1], self.stocks[firm] - sold)
            income = self.prices[firm] * sold - self.wages[firm] * labour[firm]
            invested = max(income, 0) / 10
            levy = self.corporate_tax * max(income - invested, 0)
            tax += levy
            profits.append(income - invested - levy)
            self.accounts[firm] += profits[-1]
            alpha = self.alphas[firm]
            left = max(self.stocks[firm] - sold, 0)
            self.stocks[firm] = left + 0.01 * self.capital[firm] ** (1 - alpha) * labour[firm] ** alpha
            self.capital[firm] += invested

        self.budgets = [self._grown(budget + tax / len(self.budgets)) for budget in self.budgets]
        self.accounts = [self._grown(account) for account in self.accounts]
        self.prices, self.wages = zip(*(OFFERS[offer] for offer in offers), strict=True)
        self.income_tax, self.corporate_tax = TAXES[taxes]
        self.time += 1
        return {"consumer": utilities, "firm": profits, "government": [sum(utilities)]}

    def observations(self):
        public = [price / 2500 for price in self.prices] + [wage / 44 for wage in self.wages]
        public += [digit for stock in self.stocks for digit in digits(stock)]
        public += [*self.short, self.income_tax, self.corporate_tax, self.time / 10]
        firms = range(len(self.prices))
        return {
            "consumer": [
                [*public, *digits(budget), theta / self.theta]
                for budget, theta in zip(self.budgets, self.thetas, strict=True)
            ],
            "firm": [
                [*public, *digits(self.accounts[i]), self.capital[i] / 1e4, self.alphas[i]]
                + [i == other for other in firms]
                for i in firms
            ],
            "government": [public],
        }

    def _grown(self, budget):
        return budget * (1 + self.interest) if budget > 0 else budget
