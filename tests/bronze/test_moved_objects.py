"""Object storage gives a moved file a new time, so a person says whether it was moved or is new."""

import time

import pytest

from tests.bronze.test_deliveries import ids, listed, retract
from tests.servers import s3_server
from tests.support import jsonl

pytestmark = [pytest.mark.integration, pytest.mark.long]


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


class Feed:
    def __init__(self, s3, shop, **keys):
        self.s3, self.shop, self.folder = s3, shop, shop.root.parent.name + shop.root.name
        shop.write("dkops.yaml", {"environments": {"local": {"storage_options": s3.options}}})
        source = {"path": f"s3://lake/{self.folder}"} | keys.pop("source", {})
        shop.bronze("feed", "id LONG", source=source, **keys)

    def put(self, name, id):
        self.s3.put(f"{self.folder}/{name}", jsonl({"id": id}).encode())

    def move(self, old, new):
        time.sleep(1.1)  # the store keeps whole seconds
        client, old = self.s3.client, f"{self.folder}/{old}"
        client.copy_object(
            Bucket="lake", Key=f"{self.folder}/{new}", CopySource={"Bucket": "lake", "Key": old}
        )
        client.delete_object(Bucket="lake", Key=old)

    def refusal(self):
        return self.shop.run(day=2, failing=["bronze_feed"])["bronze_feed"].error


@pytest.mark.parametrize("keys", [{}, {"load_type": "full"}])
def test_a_retraction_says_that_it_was_moved(s3, shop, keys):
    feed = Feed(s3, shop, **keys)
    feed.put("a.json", 1)
    feed.put("b.json", 2)
    shop.run()
    feed.move("a.json", "done/a.json")
    for _ in range(2):
        assert "`dkops retract bronze_feed --delivery 3`" in feed.refusal()
    retract(shop, "--delivery", 3)
    assert shop.run(day=2)["bronze_feed"].status == "unchanged"
    retract(shop, "--file", "done/a.json")
    assert (ids(shop), [name for _, name, *_ in listed(shop)]) == (
        [1, 2],
        ["done/a.json", "b.json"],
    )


def test_a_reload_says_that_it_is_new_and_another_base_name_is_new_at_once(s3, shop):
    feed = Feed(s3, shop)
    feed.put("monday/a.json", 1)
    feed.put("b.json", 2)
    shop.run()
    feed.move("monday/a.json", "tuesday/a.json")
    feed.move("b.json", "c.json")
    assert "--reload tuesday/a.json`" in feed.refusal()
    shop.run(day=2, reload="tuesday/a.json")
    assert ids(shop) == [1, 1, 2, 2]


def test_an_archived_snapshot_does_not_pass_for_the_latest(s3, shop):
    feed = Feed(s3, shop, load_type="full", source={"snapshot": "latest_file"})
    for id in (1, 2):
        feed.put(f"{id}.json", id)
        shop.run()
    feed.move("1.json", "old/1.json")
    assert "--delivery 3`" in feed.refusal()
    retract(shop, "--delivery", 3)
    shop.run(day=2)
    assert ids(shop) == [2]
