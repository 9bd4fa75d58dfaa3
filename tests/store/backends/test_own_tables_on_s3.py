from tests.builders import daily, june


def test_another_machine_joins_and_queries_own_tables(machine):
    writer = machine()
    writer.write_bars(daily({3: 1, 4: 2, 5: 3}))
    writer.write_members("X", {"symbol": ["AAA"], "added": [june(4)]})
    for score in (1.0, 2.0):
        writer.write_table("scores", {"symbol": ["AAA"], "known_at": [june(4)], "score": [score]})
    reader = machine()
    assert reader.join(reader.bars(index="X"), "scores")["score"].to_list() == [None, 2]
    assert machine().sql("select score from scores").item() == 2
