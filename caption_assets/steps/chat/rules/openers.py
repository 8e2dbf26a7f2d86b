"""Optional: remove the words with which models clear their throat."""

import functools
import re

from caption_assets.steps.chat.rules.draft import ReplyDraft

_PICTURE = r"(?:image|picture|photo|photograph|video|clip)"
# "This image is blurry" and "A photo of" say something, so they stay.
_USUAL = re.compile(
    r"(?:(?:sure|certainly|of course)[,.!]\s+)?"
    r"(?:here(?:'s|’s| is) (?:an?|the|your) [^:\n]{0,40}(?:caption|description|alt text)"
    r"[^:\n]{0,40}:\s+)?(?:(?:caption|description|alt text):\s+)?"
    rf"(?:(?:the|this) {_PICTURE} (?:shows|depicts|features|displays|presents|captures|portrays"
    r"|showcases|contains|illustrates|is of)(?: that)?:?\s+"
    rf"|in (?:the|this) {_PICTURE},? (?:(?:we|i|you) (?:can )?see|there (?:is|are)),?\s+"
    rf"|in (?:the|this) {_PICTURE},\s+|this is an? (?:image|picture) of\s+"
    r"|(?:la|esta) imagen muestra\s+|(?:a|esta) imagem mostra\s+|(?:l['’]|cette )image montre\s+"
    r"|(?:l['’]|questa )immagine mostra\s+|на (?:этом )?изображении (?:изображен|показан)[аоы]?\s+"
    r"|(?:这张|这幅|该)?(?:图片|图像|照片)中?(?:展示|显示|描绘)(?:了|的是)|この(?:画像|写真)には、?)?",
    re.IGNORECASE,
)


def strip(draft: ReplyDraft) -> None:
    if draft.strings is not None:
        return
    if draft.rules.strip_openers:
        _remove(_USUAL, draft)
    if draft.rules.openers:
        _remove(_own(tuple(draft.rules.openers)), draft)


@functools.lru_cache(maxsize=64)
def _own(openers: tuple[str, ...]) -> re.Pattern[str]:
    patterns = (
        re.escape(opener) + (r"\b" if opener[-1].isascii() and opener[-1].isalnum() else "")
        for opener in sorted(map(str.strip, openers), key=len, reverse=True)
    )
    return re.compile(rf"(?:{'|'.join(patterns)})[\s,:，：、]*", re.IGNORECASE)


def _remove(opener: re.Pattern[str], draft: ReplyDraft) -> None:
    found = opener.match(draft.text)
    rest = draft.text[found.end() :] if found and found[0] else ""
    if any(map(str.isalnum, rest)):
        # "iPhone" keeps its spelling.
        text = rest if rest[1:2].isupper() else rest[0].upper() + rest[1:]
        if draft.may_clean:
            draft.clean(text)
        else:
            draft.text = text  # The flag would let the other mending rules at a stored caption.
