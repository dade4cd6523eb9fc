"""The names, objects and phrasings of mini-math. The bundled models must be retrained after any change here.

In a phrasing, `who` is the subject, `other` a second person, `n` a number and `items` the objects.
"""

WOMEN = (
    *("Mia", "Ana", "Cara", "Eva", "Lily", "Zoe", "Nina", "Sara"),
    *("Emma", "Mary", "Alice", "Priya", "Anna", "Jane", "Lucy", "Maria"),
)
MEN = (
    *("Ben", "Tom", "Sam", "Leo", "Max", "Dan", "Omar", "Raj"),
    *("Jack", "John", "Bob", "Ken", "Tim", "Joe", "Mike", "Peter"),
)
NAMES = WOMEN + MEN
ITEMS = (
    *("apples", "oranges", "pears", "cookies", "candies", "eggs", "books", "pens"),
    *("pencils", "marbles", "coins", "cards", "stickers", "stamps", "shells", "balloons"),
)
SINGULAR = {items: items.removesuffix("s") for items in ITEMS} | {"candies": "candy"}

HOLDINGS = ("{who} has {n} {items}", "{who} has {n} {items}", "{who} owns {n} {items}", "{who} keeps {n} {items}")
OPENINGS = ("{who} starts with {n} {items}", "{who} had {n} {items} at first")
AGE = "{who} is {n} years old"

# Each table is keyed by an operation, or by an operation and the operand that the words imply.
EVENTS = {
    "+": (
        "buys {n} more {items}",
        "buys {n} more {items}",
        "buys {n} {items}",
        "finds {n} more {items}",
        "finds {n} {items}",
        "gets {n} more {items}",
        "gets {n} {items} from {other}",
        "gets {n} {items}",
        "finds another {n} {items}",
        "collects {n} more {items}",
        "wins {n} {items}",
        "receives {n} {items}",
        "picks up {n} more {items}",
    ),
    "-": (
        "gives away {n} {items}",
        "gives away {n} {items}",
        "gives {n} {items} away",
        "gives {n} {items} to {other}",
        "gives {n} {items} to a friend",
        "loses {n} {items}",
        "loses {n} of {their} {objects}",
        "throws away {n} {items}",
        "sells {n} {items}",
        "drops {n} {items}",
        "uses {n} {items}",
        "donates {n} {items}",
    ),
    "*": ("ends up with {n} times as many {items}",),
    "*2": ("doubles {their} {objects}",),
    "*3": ("triples {their} {objects}",),
    "/": ("keeps one of {n} equal shares of {their} {objects}",),
    "/2": (
        "gives away half of {their} {objects}",
        "sells half of {their} {objects}",
        "loses half of {their} {objects}",
    ),
}
EDIBLE = ITEMS[:6]
EATING = "eats {n} {items}"

RELATIONS = {
    "+": (
        "{who} has {n} more {items} than {other}",
        "{who} has {n} more {items} than {other}",
        "{who} owns {n} more {items} than {other}",
        "{who} has {n} {items} more than {other}",
        "Compared with {other}, {who} has {n} more {items}",
    ),
    "-": (
        "{who} has {n} fewer {items} than {other}",
        "{who} has {n} fewer {items} than {other}",
        "{who} owns {n} fewer {items} than {other}",
        "{who} has {n} {items} less than {other}",
        "Compared with {other}, {who} has {n} fewer {items}",
    ),
    "*": ("{who} has {n} times as many {items} as {other}", "{who} owns {n} times as many {items} as {other}"),
    "*2": ("{who} has twice as many {items} as {other}",),
    "/2": ("{who} has half as many {items} as {other}",),
    "/3": ("{who} has a third as many {items} as {other}",),
    "/4": ("{who} has a quarter as many {items} as {other}",),
}

LINKS = ("", "", "Then ", "Later ", "Next ")
STORY_QUESTIONS = (
    "How many {items} does {who} have now?",
    "How many {items} does {who} have now?",
    "How many {items} does {who} have left?",
    "How many {items} does {who} have?",
    "How many {items} does {who} have in the end?",
)
BRIEF_QUESTIONS = ("How many does {who} have now?", "How many does {who} have left?", "How many does {who} have?")
IMPERSONAL_QUESTION = "How many {items} are left?"
RELATION_QUESTIONS = (
    "How many {items} does {who} have?",
    "How many {items} does {who} have?",
    "How many {items} does {who} own?",
    "How many does {who} have?",
    "What is the number of {items} that {who} has?",
)
