static int count_blocks(const global uchar *text, int at, int end, uchar separator)
{
    return count_tokens(text, at, end, separator);
}

static bool parse_batches(const Job *job, Place place, Place last, int at, int end)
{
    const int room = last.coordinate + last.label - place.coordinate - place.label;
    return count_tokens(job->text, at, end, job->separator) == room
        && parse_tokens(job, &place, at, end, true);
}
