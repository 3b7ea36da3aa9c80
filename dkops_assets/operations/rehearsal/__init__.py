r"""Predicts what a run would do, by making that run on scratch copies of the tables it changes.

    with open_scratch_lake(engine) as lake:
        prediction = rehearse_run(lake, [entity.key])
    print("\n".join(format_prediction(prediction)))

Such a *rehearsal* uses the real runner and planners, so it imitates nothing. It only reads the
lake, and takes no lock there.

    scratch_lake   the project as a rehearsal sees it: copies where it writes, else the real tables.
    needed_files   chooses the files of a table that its copy must have.
    runs           runs tables and exports in order, and gathers the prediction.
    table_changes  compares a table with its copy.
    file_changes   plans a consumer's exports from the copies, and publishes nothing.
    prediction     the result as data. `text` lays it out for a person.
                   `comment` does so for a pull request.
    backlog        finds the tables and exports that a run has work for.
    next_run       `dkops plan --rows`.
    retraction     `dkops retract --dry-run --rows`.
"""
