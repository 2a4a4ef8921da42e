"""Function words that BM25 ignores, and that the default embedder skips.

Question words matter most: documents seldom contain them, so they would get a high IDF.
"""

_ENGLISH_STOPWORDS = """
a an the this that these those and or but nor so if then than as because while of to in on at by for with from into
onto about is are was were be been being am do does did doing done have has had having can could shall should will would
might must i me my we our you your he him his she her it its they them their there here
also very just such some any please
"""

QUESTION_WORDS = frozenset({"what", "which", "who", "whom", "whose", "when", "where", "why", "how"})
STOPWORDS = frozenset(_ENGLISH_STOPWORDS.split()) | QUESTION_WORDS


def is_acronym(word: str) -> bool:
    """Return whether `word` is written like WHO, IT or US, and so is not the stopword with the same letters."""
    return len(word) > 1 and word.isupper()
