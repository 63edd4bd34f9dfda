"""What tests compare of a checked split."""


def spans(split):
    return [(clip.text, clip.start, clip.duration) for clip in split.utterances]


def problems(split):
    return "\n".join(problem.problem for problem in split.problems)


def texts(corpus):
    return {split.name: [clip.text for clip in split.utterances] for split in corpus.splits}
