"""The model asks for the picture that it was sent: the server dropped it."""

import re

from caption_assets.steps.chat.rules.draft import ReplyDraft, RuleFault
from caption_assets.steps.chat.rules.phrases import Wordings, own_sentences

_PICTURE = r"(?:image|picture|photo(?:graph)?|attachment|video)s?"
# "I don't see any pictures on the wall" is about the scene.
_OF_THE_CHAT = (
    r"(?=\W*$|,| (?:attached|provided|included|uploaded|here|yet|directly|you|to |that you"
    r"|in (?:your|our|the (?:message|chat|conversation|prompt|request))|for me|so |and i|or |but ))"
)
_ASKS_FOR_IT = Wordings(
    (
        " i | i'm ",
        r"\bi(?: do not| don't| cannot| can't| did not| didn't| haven't| have not"
        r"|(?:'m| am) (?:unable to|not able to|not)| (?:don't|do not) have the ability to)"
        r"(?: \w+ly)? (?:see|seeing|view|access|receive|received|find|have access to)"
        rf"(?: or \w+)?(?: an?| any| the| your)?(?: attached)? {_PICTURE}{_OF_THE_CHAT}"
        r"|\bi(?:'m| am) an? text-(?:based|only)|^as an? text-(?:based|only)"
        rf"|\bi(?:'d| would|'ll| will)? need (?:you to \w+|to see) (?:the|an) {_PICTURE}",
    ),
    (
        " please| you",
        r"(?:please|(?:could|can|would|if|once) you(?: could| can)?) "
        r"(?:provide|upload|attach|share|send|paste|show)(?: or \w+)?(?: me)?(?: with)? "
        rf"(?:the|an?|your) {_PICTURE}{_OF_THE_CHAT}"
        r"|\byou(?: haven't| have not| didn't| did not|(?: may have| might have)? "
        r"forgot(?:ten)? to)"
        rf"(?: yet)? (?:provid|upload|attach|shar|includ|sen)\w* (?:the|an?|any) {_PICTURE}",
    ),
    (
        " no image| no picture| no photo",
        rf"no {_PICTURE} (?:was |is |has been |were )?"
        r"(?:attached|provided|uploaded|included|shared)"
        rf"(?! (?:to|on) the)|there(?: is|'s) no {_PICTURE} (?:to describe|for me|in your)",
    ),
    (" no veo| no puedo ver", r"(?:veo|ver) (?:ninguna |la |una )?im[aá]gen"),
    (" por favor", r"(?:proporcion|sub|adjunt|compart|env[ií]|forneç)\w* (?:la|una|a|uma) image"),
    (" não vejo| não consigo ver", r"(?:vejo|ver) (?:nenhuma |a |uma )?image"),
    (" je ne vois| je ne peux pas voir", r"(?:vois|voir) (?:pas |aucune )?(?:[dl]'|les )?image"),
    (" veuillez", r"veuillez (?:me )?(?:fournir|joindre|télécharger|envoyer) (?:l'|une )image"),
    (" non vedo| non posso vedere", r"(?:vedo|vedere) (?:alcuna |nessuna |l'|un'|le )?immagin"),
    (
        " kein bild| keine bilder",
        r"ich (?:sehe|kann)(?: leider| hier)? keine? bild(?:er)?(?! a[nu])",
    ),
    (" bitte ", r"bitte (?:lade|sende|schicke)n? (?:sie )?(?:mir )?(?:das|ein) bild"),
    (" не вижу| не могу видеть", r"(?:вижу|видеть) (?:\w+ )?(?:изображени|картинк|фото)"),
    ("пожалуйста", r"(?:загрузите|прикрепите|пришлите|предоставьте) (?:изображени|фото|картинк)"),
    ("لا أرى|لا أستطيع رؤية|لا يمكنني رؤية", r"(?:أرى|رؤية) (?:أي )?(?:ال)?صور"),
    (
        "图|圖",
        "[请請](?:您|你)?先?(?:提供|上传|上傳|发送).{0,10}[图圖][片像]|[您你].{0,4}[没沒]有(?:提供|上传|上傳).{0,4}[图圖]"
        "|我.{0,3}(?:看不到|[没沒]有?看到|[无無]法查?看到?).{0,6}[图圖][片像](?![中里上的])",
    ),
    (
        "画像",
        "画像を(?:アップロード|添付|提供|送信|送っ)し?て|画像が(?:添付|提供)されてい(?:ません|ない)",
    ),
    ("이미지|사진", "(?:업로드|첨부|제공)해 ?주(?:세요|시)|(?:첨부|제공)되지 않"),
)
# A web form's words. A model asks for "the image", or says what it needs one for.
_OF_A_FORM = re.compile(rf"please (?:upload|attach) (?:an?|your) {_PICTURE}\W*$", re.I | re.M)


def check(draft: ReplyDraft) -> RuleFault | None:
    stage = draft.stage
    if not (stage.rules.refusal if stage.text_only else stage.rules.no_picture_seen):
        return None
    text = draft.main_passage
    if draft.asked.is_literal and draft.strings is None:
        text = _OF_A_FORM.sub("", text)
    if not any(map(_ASKS_FOR_IT.found_in, filter(None, own_sentences(text)))):
        return None
    if stage.text_only:
        return RuleFault("refusal", "The model asks for a picture, and the stage is text_only.")
    return RuleFault(
        "no_picture_seen",
        f"The model cannot see the picture: {text[:120]!r}. Check that it is a vision model, "
        "and that the server passes pictures on.",
        suspect_engine=True,
    )
