"""Matches paths against one .gitignore file, as git does while it walks a directory."""

import re
from contextlib import suppress

from pathspec import GitIgnoreSpec

_TRAILING_WILDCARD = re.compile(r"(^!?|/)(\*\*?)(/?) *$")
_NAMED_GROUP = re.compile(r"\(\?P<\w+>")


class GitIgnore:
    """The rules of one file, compiled to one regular expression with a group per rule.

    pathspec only translates the patterns. Its own matcher applies a directory's rule to everything below that
    directory, and so keeps files that git ignores. Here a rule must match the whole path.
    """

    def __init__(self, text: str) -> None:
        groups = []
        self._is_ignored_by_group: dict[int, bool] = {}
        for line in reversed(text.split("\n")):  # In git the last matching rule wins; in a regex, the first.
            with suppress(ValueError, re.error):  # A malformed line matches nothing.
                for rule in GitIgnoreSpec.from_lines([_TRAILING_WILDCARD.sub(_expand_wildcard, line)]).patterns:
                    if rule.regex is not None:
                        groups.append(f"({_NAMED_GROUP.sub('(?:', rule.regex.pattern)})")
                        self._is_ignored_by_group[len(groups)] = bool(rule.include)
        self._regex = re.compile("|".join(groups), re.DOTALL)

    def is_ignored(self, path: str) -> bool | None:
        """Return None if no rule matches. `path` is relative to the .gitignore, and ends in "/" for a directory."""
        match = self._regex.fullmatch(path)
        return self._is_ignored_by_group[match.lastindex] if match and match.lastindex else None


def _expand_wildcard(match: re.Match[str]) -> str:
    """Rewrite a trailing "*" or "**" with "?*". pathspec would otherwise reduce the rule to a prefix test."""
    prefix, wildcard, slash = match.groups()
    return f"{prefix}{'**/' if wildcard == '**' else ''}?*{slash}"
