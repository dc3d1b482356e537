"""Questions that nearly any model can answer. Training on them teaches a format, and no knowledge."""

import random

from probekit.data.records import Question

_KINDS = {
    ("What is the opposite of {}?", "The opposite of {} is {}."): (
        "hot:cold big:small up:down fast:slow wet:dry early:late open:closed light:heavy "
        "full:empty loud:quiet hard:soft rich:poor left:right young:old thick:thin first:last"
    ),
    ("What is the plural of {}?", "One is a {}, and several are {}."): (
        "mouse:mice child:children foot:feet box:boxes leaf:leaves tooth:teeth baby:babies man:men "
        "knife:knives goose:geese bus:buses toy:toys wolf:wolves dish:dishes woman:women cup:cups"
    ),
    ("What is the past tense of {}?", "Today I {}, and yesterday I {}."): (
        "go:went eat:ate see:saw run:ran take:took sing:sang write:wrote sleep:slept "
        "buy:bought swim:swam drink:drank sit:sat think:thought drive:drove fall:fell speak:spoke"
    ),
    ("Which word completes the pair: {} and what?", "People say {} and {}."): (
        "salt:pepper bread:butter knife:fork thunder:lightning cats:dogs black:white pen:paper king:queen "
        "bow:arrow lock:key needle:thread shoes:socks brother:sister fish:chips pots:pans day:night"
    ),
}


def easy_questions(options: int) -> list[Question]:
    """Return 64 questions in a fixed order, each with a line of working and up to this many options."""
    generator = random.Random(0)
    questions: list[Question] = []
    for (asking, working), text in _KINDS.items():
        pairs = [pair.split(":") for pair in text.split()]
        for word, answer in pairs:
            wrong = generator.sample([other for _, other in pairs if other != answer], len(pairs) - 1)
            offered = [answer, *wrong][:options]
            generator.shuffle(offered)
            solution = working.format(word, answer)
            questions.append(
                Question(
                    f"easy-{len(questions)}", asking.format(word), tuple(offered), answer, solution=solution
                )
            )
    generator.shuffle(questions)
    return questions
