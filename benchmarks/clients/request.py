"""What every client that `run` is compared with sends."""

import pybase64

PROMPT = "Describe this image."


def body(picture):
    link = "data:image/jpeg;base64," + pybase64.b64encode_as_string(picture)
    content = [
        {"type": "text", "text": PROMPT},
        {"type": "image_url", "image_url": {"url": link}},
    ]
    return {"model": "stand-in", "messages": [{"role": "user", "content": content}]}
