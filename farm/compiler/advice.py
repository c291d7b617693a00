"""What to write in place of something that does not compile."""

import re

_ADVICE = {
    r"pandas|DataFrame|Series|Indexer": "Turn the table into NumPy arrays in the constructor",
    r"torch|Tensor|jax": "Copy its numbers into NumPy arrays in the constructor, and compute with those",
    r"networkx|Graph": "Turn the graph into lists, dicts or arrays in the constructor",
    r"^open\b|pathlib|TextIO|File|numpy\.load": "Read files in the constructor, and write none in an episode",
    r"`with` statement": "Call what it calls directly, in `try` and `finally` if need be",
    r"source is missing": "Put it in a module, and start again after an edit",
    r"has a cache": "Remove its cache decorator",
    r"^the time\b": "Count steps in its place",
    r"exception that was caught": "Catch it without looking at it",
    r"a string that is built|in a string's method|of a str": "Keep numbers or tuples, and format them last",
    r"under this version of Python|^reversed of a set": "Loop over sorted(...) of the set",
    r"__hash__": "Use its number or a tuple as the key",
    r"dtype": "Use bool, integer, float32 or float64 arrays",
    r"transposed|not contiguous|unusual layout": "Call .copy() on the array first",
    r"64 bits|63 bits|huge": "Keep integers within 64 bits, as with `%`, or use floats",
    r"ever more types|never settle|different (strings or )?kinds": "Keep one kind of value there",
    r"defined in an episode and then kept": "Make it a method",
    r"np\.(seterr|errstate)": "Test for the bad value with `if`",
    r"turns$|^recursion over|more memory": "Do less in one step",
    r"more code than": "Use loops over arrays in place of repeated calls",
    r"not finite|NaN|outside its space": "Check the environment: this is often a fault in it",
    r"does not have|in this form|does not lend|cannot look into": (
        "Compute it in the constructor, or write it out with loops, `math` and plain NumPy"
    ),
}
_OTHERWISE = "Write that line with simpler operations on numbers, arrays, lists and dicts"


def with_advice(obstacle: str) -> str:
    """An obstacle of two sentences has its own."""
    if re.search(r"\w\. [A-Z]|`\. [A-Z]", obstacle):
        return obstacle
    advice = next((text for pattern, text in _ADVICE.items() if re.search(pattern, obstacle)), _OTHERWISE)
    return f"{obstacle}. {advice}"
