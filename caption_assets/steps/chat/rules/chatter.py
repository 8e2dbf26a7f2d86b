"""Removes what a chat model says to its user before and after the caption.

A sentence goes only if it is about the reply itself. How it starts or ends is never enough, since
"Claro," may be a brand and a last question may be read from the picture.
"""

import re

from caption_assets.steps.chat.rules.asked import Asked
from caption_assets.steps.chat.rules.draft import ReplyDraft
from caption_assets.steps.chat.rules.phrases import unquoted

_ASSENT = re.compile(
    r"(?:(?:sure(?: thing)?|certainly|of course|absolutely|okay|alright|no problem|¡?claro"
    r"|bien sûr|natürlich|gerne|certo|конечно|(?:great|good) question)"
    r" ?[!,.]\s+|(?:好的|当然(?:可以)?|はい|もちろんです)[，！。、]\s*)+",
    re.IGNORECASE,
)
# Assent that cannot be the caption's first word, by its own form or by what follows it.
_PLAIN_ASSENT = re.compile(
    r"(?:[^!\n]{1,40}!|Certainly\.|Of course\.|Sure\.)\s+(?![a-zà-ÿа-я])|好的|当然|はい|もちろん"
    r"|[\w ]{1,12}[,.] (?i:(?:in )?(?:the|this) (?:image|picture|photo))"
)
_CLAUSE = re.compile(r"([^\n:：.!]{1,160})([:：.!\n])\**\s*(?:---+\s+)?")
_PRESENTS = re.compile(
    r"[#* ]*(?:(?:based on|looking at) the \w+(?: provided)?, )?"
    r"(?:here(?:['’]s| is| are| you go)|below (?:is|are)|the following is|in (?:one|two|a) sentence"
    r"|(?:i['’]ll|i will|i can|let me|(?:i['’]d be |i would be |i['’]m )?(?:happy|glad) to) "
    r"|voici|aquí |aqui |hier (?:ist|sind)|ecco|вот |以下|下面|这是|다음은)",
    re.IGNORECASE,
)
# The thing presented is the reply: "a short description", and not "a man with a description".
_NAMES_THE_REPLY = re.compile(
    r" ?(?:(?:está|tienes|provide|give you|write) )?(?:\S+ )?"
    r"(?:(?!(?:an?|the|of|with|un[ae]?|con|avec|mit) )\S+ ){0,5}"
    r"(?:descri|caption|tags\b|keywords|alt.text"
    r"|(?:summary|breakdown|analysis) of (?:th\w+ im|what)"
    r"|légende|\w*beschreibung|описание)|.*(?:描述|説明|설명)(?:です|입니다|如下)?\Z",
    re.IGNORECASE,
)
_NAMES_A_COPY = re.compile(
    r"transcription|transcribed|extracted|\b(?:text|code)\b.*\b(?:image|picture|screenshot)",
    re.IGNORECASE,
)
# A clause of these words alone says nothing about the picture.
_EMPTY_WORDS = re.compile(
    r"(?:[\W\d]*\b(?:here|below|following|is|are|s|i|d|m|ll|will|would|be|can|let|me|you|your|go"
    r"|happy|glad|to|help|with|that|this|the|an?|of|for|in|on|at|or|it|what|see|shows?|do|give"
    r"|provided?|based|looking|certainly|definitely|image|picture|photo|describe|description"
    r"|caption|summary|breakdown|analy[sz]e|analysis|paragraph|sentences?|one|two|short|brief"
    r"|concise|details?|detailed|carefully|requested)\b)+\W*",
    re.IGNORECASE,
)
_SERVES = re.compile(r"help|descri|caption|\byou\b|\b(?:the|this) (?:image|pic|photo)", re.I)
_LABEL = re.compile(
    r"[#* ]*(?:(?:image|short|brief|detailed) )?(caption|description|alt.text|tags|answer)"
    r"\**(?::\**\s*|(?<=\*)\n\s*|\n\n\s*)",
    re.IGNORECASE,
)
_ANOTHER_LABEL = re.compile(r"\n[#* ]*(?:caption|description|alt.text|tags|title)\**:", re.I)

_SENTENCE_END = re.compile(r"[.!?] |[。！\n]")
_OFFER = re.compile(
    r"(?:(?<=[.!?])[ ]|(?<=[。！])|(?<![:\n])\n+(?:---+\n+)?)[*_(]*"
    r"(?:(?:Please |Just )?[Ll]et me know|(?:I h|H)ope (?:this|that|it)|Would you like"
    r"|Do you (?:want|need)|Want me to|(?:Shall|Should) I|Is there anything"
    r"|Feel free to (?:ask|let)"
    r"|(?:If|Should) you\b[^.\n]{0,90}(?:let me know|to ask|just ask|I can|tell me)"
    r"|I can (?:also )?(?:write|provide|give|add|make)|(?:I['’]m h|H)appy to"
    r"|Word count: \d|Espero que|¿(?:Quieres|Te gustaría) que|J['’]espère que|N['’]hésitez pas à"
    r"|(?:Veux-tu|Voulez-vous) que|Ich hoffe,|Soll ich|Spero che|Надеюсь,|Дайте знать"
    r"|希望(?:这|以上|对[你您])|如果[你您](?:还)?(?:需要|有))"
)
_OF_MORE_HELP = re.compile(
    r"\b(?:(?:like|want|need) me to|help(?:s|ful)?\b|useful|anything|what you (?:need|were|want)"
    r"|details?\b|detailed|more(?:\W*$| info| tags| about)|elaborat|descri|caption|version"
    r"|(?:any|other|more|further) questions|further|adjust|(?:the|this) image|word count"
    r"|if you['’]d like|shorter|longer|different"
    r"|ayud|útil|detall|aide|utile|détail|hilf|mehr|aiut|помо|подробн)|帮助|描述|更多|其他",
    re.IGNORECASE,
)
_IS_READ_OUT = re.compile(r"\b(?:is|are) (?:written|printed|painted|shown|displayed|typed)\b")
_LONGEST_SIGN_OFF = 400


def strip(draft: ReplyDraft) -> None:
    if not (draft.may_clean and draft.rules.chatter) or draft.stage.json_schema is not None:
        return
    text = _without_preamble(draft.text, draft.asked)
    # A copied letter may well end with "Let me know". After a preamble, the model is chatting.
    if not draft.asked.is_literal or text != draft.text:
        text = _without_sign_off(text, draft.asked)
    if text != draft.text:
        draft.clean(text if draft.asked.is_literal else _unwrapped(text))


def _without_preamble(text: str, asked: Asked) -> str:
    assent = _ASSENT.match(text)
    rest = after_assent = text[assent.end() :] if assent else text
    while _PRESENTS.match(rest) and (clause := _CLAUSE.match(rest)) and _is_lead_in(clause, asked):
        rest = rest[clause.end() :]
    # To a user's own question, "Certainly" or "Answer:" may be part of what was wanted.
    if asked.wants_a_caption and (label := _LABEL.match(rest)) and _is_ours(label, asked):
        rest = rest[label.end() :]
    if rest != after_assent:
        return rest
    if assent and asked.wants_a_caption and _PLAIN_ASSENT.match(text):
        return rest[:1].upper() + rest[1:]
    return text


def _is_lead_in(clause: re.Match[str], asked: Asked) -> bool:
    words, end = clause.groups()
    is_apart = end in ":：" or "\n" in clause[0]
    if asked.is_literal:
        return is_apart and bool(_NAMES_A_COPY.search(words))
    if _EMPTY_WORDS.fullmatch(words):
        # "I can help with that" may be the whole answer to a question.
        return is_apart or (asked.wants_a_caption and bool(_SERVES.search(words)))
    return is_apart and bool(_NAMES_THE_REPLY.match(_PRESENTS.sub("", words, count=1)))


def _is_ours(label: re.Match[str], asked: Asked) -> bool:
    """A label is the model's own if it names what was asked for, and is not one of several."""
    name = label[1].lower()
    if name == "tags" and "tags" not in asked.words:
        return False
    if asked.preset is None and (f"{name}:" in asked.words or "\n" in label.string[label.end() :]):
        return False
    return not _ANOTHER_LABEL.search(label.string, label.end())


def _without_sign_off(text: str, asked: Asked) -> str:
    """Cuts at the first offer from which every line to the end is an offer of more help."""
    earliest = max(0, len(text) - _LONGEST_SIGN_OFF)
    # An offer follows a sentence's end, which is much quicker to look for.
    if not (end := _SENTENCE_END.search(text, max(0, earliest - 1))):
        return text
    kept = text
    for offer in reversed(list(_OFFER.finditer(text, max(earliest, end.start())))):
        said = text[offer.start() : len(kept)].strip("-\n ")
        if "\n" in said or _IS_READ_OUT.search(said) or unquoted(text)[offer.end() - 1] == "\0":
            break
        if asked.is_literal and not offer[0].startswith("\n\n"):
            continue
        if _OF_MORE_HELP.search(re.split(r"(?<=[.!?]) ", said)[0]):
            kept = text[: offer.start()].rstrip()
    return kept


def _unwrapped(text: str) -> str:
    """A caption that is presented often stands in quotation marks."""
    is_wrapped = text[:1] in '"“' and text[-1:] in '"”' and not re.search('["“”]', text[1:-1])
    return text[1:-1] if is_wrapped else text
