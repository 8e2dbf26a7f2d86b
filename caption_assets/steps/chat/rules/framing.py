"""Finds the answer in a reply whose reasoning is not a plain leading `<think>` block.

A heading or tag such as "Final answer" may be in the picture. So text is removed only where the
reply shows both that reasoning began and where it ended.
"""

import re

from caption_assets.steps.chat.rules.asked import Asked
from caption_assets.steps.chat.rules.phrases import SENTENCE_ENDS, is_mentioned
from caption_assets.steps.chat.rules.planning import opens_with_a_plan

_FLAGS = re.IGNORECASE | re.DOTALL
_THINKING = r"(?:think|thinking|thoughts?|reasoning)"
_NOTES = r"(?:analysis|scratchpad|reflection|(?:inner_)?monologue|thought_process)"
_ANSWER = r"(?:final[ _])?(?:answer|response|solution|conclusion|output)"


def _pairs(*pairs: tuple[str, str]) -> list[tuple[re.Pattern[str], re.Pattern[str]]]:
    return [(re.compile(start, _FLAGS), re.compile(end, _FLAGS)) for start, end in pairs]


# How a block of reasoning starts a reply, and how it ends. No page starts as these do.
_BLOCKS = _pairs(
    (rf"<\|(?:start|begin)\w*{_THINKING}\|>", rf"<\|(?:end|stop)\w*{_THINKING}\|>"),
    (rf"<unused\d+>{_THINKING}\b", r"<unused\d+>"),
    # gpt-oss's channels, from a server that drops special tokens.
    (r"(?-i:analysis(?=[A-Z][a-z]* )|analysis(?=.*assistantfinal))", "assistantfinal"),
    (rf"```{_THINKING}\n", r"\n```"),
    (rf"<details[^<>]*>\s*<summary>\W*{_THINKING}", "</details>"),
    (r"thinking\.\.\.\n(?=.*done thinking)", r"\.\.\.done thinking\."),
)
# A copied page may start as these do.
_BLOCKS_IN_PROSE = _pairs(
    (rf"<{_NOTES}>(?! (?-i:[a-z]))", rf"</{_NOTES}>"),
    (r"(?-i:\[(?:THINKING|THOUGHT|REASONING)\])(?=.*\[/)", r"\[/\w+\]"),
    (rf"> \W*{_THINKING}\W*\n>", r"\n(?!>)"),
)
_ANY_START = re.compile("|".join(one.pattern for one, _ in _BLOCKS + _BLOCKS_IN_PROSE), _FLAGS)
_LATE_BLOCK = re.compile(rf"<({_THINKING})>(?:.*</\1>|.*)", _FLAGS)

_REASONING_HEADING = re.compile(
    rf"[#* ]*(?:(?:here(?: is|'s| are) )?my )?(?:{_THINKING}(?: process| steps)?|思考(?:过程)?)"
    r"\**(?:[:：\n]|\.\.\.)",
    re.IGNORECASE,
)
_ANSWER_HEADING = re.compile(
    r"^[#* ]*(?:(?:here(?: is|'s) (?:my|the) )?(?:final )?(?:answer|response|caption|description)"
    r"|(?:最终)?(?:答案|回答))\**(?:[:：]|(?=\n))\**",
    re.IGNORECASE | re.MULTILINE,
)
# These say outright that the answer starts here, so they need no sign of reasoning before them.
_DECLARED_ANSWER = re.compile(
    rf"(?:^(?-i:\[(?:BEGIN|START))(?: of)? {_ANSWER}\]|<\|(?:begin|start)_(?:of_)?{_ANSWER}\|>)"
    rf"(.*?)(?:\[end(?: of)? {_ANSWER}\]|<\|end_(?:of_)?{_ANSWER}\|>|\Z)",
    _FLAGS | re.MULTILINE,
)
_TAGGED_ANSWER = re.compile(
    rf"(?:(.*</(?:{_THINKING}|{_NOTES})>)\s*)?<({_ANSWER})>(?! (?-i:[a-z])(?!.*</\2>))"
    r"(.*?)(?:</\2>(?:\s*<[^<>\s]*>)*)?",
    _FLAGS,
)


def find_answer(text: str, asked: Asked) -> tuple[str, bool]:
    """The text less its reasoning and the marks round its answer, and whether it had reasoning."""
    answer = _after_block(text, asked) if _ANY_START.match(text) else None
    if not (asked.is_literal or asked.wants_reasoning):
        if declared := _DECLARED_ANSWER.search(text):
            return declared[1].strip(), True
        if answer is None:
            answer = _after_heading(text)
    rest = text if answer is None else answer
    if "<" in rest and (tagged := _TAGGED_ANSWER.fullmatch(rest)):
        reasoning, name, inner = tagged.groups()
        # `<answer>` round the whole reply is a reasoning model's. Other tags may be wanted XML.
        may_be_wanted = asked.is_literal or f"<{name.lower()}>" in asked.words
        is_whole_answer = name == "answer" and not reasoning and "<answer>" not in inner
        if is_whole_answer or not may_be_wanted:
            return inner.strip(), True
    if answer is None and not asked.is_literal:
        answer = _around_late_block(text)
    return (text, False) if answer is None else (answer, True)


def _after_block(text: str, asked: Asked) -> str | None:
    for start, end in _BLOCKS if asked.is_literal else _BLOCKS + _BLOCKS_IN_PROSE:
        if (opened := start.match(text)) and opened[0].lower() not in asked.words:
            closed = end.search(text, opened.end())
            return text[closed.end() :].strip() if closed else ""
    return None


def _after_heading(text: str) -> str | None:
    if "\n" in text and (_REASONING_HEADING.match(text) or opens_with_a_plan(text)):
        headings = list(_ANSWER_HEADING.finditer(text))
        return text[headings[-1].end() :].strip() if headings else None
    return None


def _around_late_block(text: str) -> str | None:
    """A model may start to reason after a whole sentence. Its last word counts, if it has one."""
    if "<" not in text or not (block := _LATE_BLOCK.search(text)):
        return None
    before = text[: block.start()]
    if not before.rstrip(" ").endswith((*SENTENCE_ENDS, "\n")) or before.rstrip().endswith(":"):
        return None
    if is_mentioned(before, text[block.end(1) + 1 :]):
        return None
    return text[block.end() :].strip() or before.strip()
