"""The tiny decoder with a chat template that needs no Jinja."""

from support import folders, tiny_models
from symtrace._export import chat

TEMPLATE = (
    "{% for m in messages %}{{ bos_token }}{{ m.role }}\n{{ m.content | trim }}{{ eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}{{ bos_token }}assistant\n{% endif %}"
)


def folder(tiny, place):
    tokenizer = tiny_models.byte_pairs()
    tokenizer.chat_template = TEMPLATE
    settings = chat.describe(tokenizer)
    return folders.changed(tiny("llama")[1], place, lambda about: about.update(chat=settings))
