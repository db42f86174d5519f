CREATE FUNCTION relive_deleted() RETURNS trigger
    LANGUAGE plpgsql
    AS $$ BEGIN
            IF EXISTS (SELECT FROM gone) THEN 
    DELETE FROM relive_chunks WHERE episode = ANY(ARRAY(SELECT seq FROM gone));
    DELETE FROM relive_labels WHERE episode = ANY(ARRAY(SELECT seq FROM gone));
    DELETE FROM relive_step_ids WHERE episode = ANY(ARRAY(SELECT seq FROM gone));
    DELETE FROM relive_groups WHERE id = ANY(ARRAY(SELECT group_id FROM gone))
        AND (SELECT 1 FROM relive_episodes WHERE group_id = relive_groups.id LIMIT 1) IS NULL;
    UPDATE relive_groups SET (size, judged, successes) = (
        SELECT size - count(*), judged - count(success), successes - coalesce(sum(success), 0)
        FROM gone WHERE group_id = relive_groups.id AND finished = 1
    ) WHERE id = ANY(ARRAY(SELECT group_id FROM gone));
    UPDATE relive_state SET (episodes, finished, steps, claimed, claimed_steps) = (
        SELECT episodes - count(*), relive_state.finished - sum(gone.finished), steps - sum(length),
            claimed - sum(CASE WHEN claims > 0 THEN gone.finished ELSE 0 END),
            claimed_steps - sum(CASE WHEN claims > 0 THEN length ELSE 0 END)
        FROM gone
    );
 END IF;
            RETURN NULL;
        END $$;
CREATE TABLE relive_chunks (
    episode bigint NOT NULL,
    start bigint NOT NULL,
    count bigint NOT NULL,
    size bigint NOT NULL,
    data bytea NOT NULL
);
CREATE TABLE relive_claims (
    key bytea NOT NULL,
    number bigint NOT NULL,
    request bytea NOT NULL,
    members bytea NOT NULL
);
CREATE TABLE relive_episodes (
    seq bigint NOT NULL,
    id bytea NOT NULL,
    group_id bigint NOT NULL,
    written bigint NOT NULL,
    length bigint NOT NULL,
    appended smallint NOT NULL,
    summary bytea,
    reward double precision,
    success smallint,
    quality double precision,
    version bigint,
    finished smallint NOT NULL,
    digest bytea NOT NULL,
    reward_given smallint NOT NULL,
    created double precision NOT NULL,
    uses bigint NOT NULL,
    last_used double precision,
    revision bigint DEFAULT 0 NOT NULL,
    claims bigint DEFAULT 0 NOT NULL,
    totals bytea
);
CREATE TABLE relive_groups (
    id bigint NOT NULL,
    digest bytea NOT NULL,
    grouped smallint NOT NULL,
    size bigint NOT NULL,
    judged bigint NOT NULL,
    successes bigint NOT NULL
);
CREATE TABLE relive_labels (
    episode bigint NOT NULL,
    name bytea NOT NULL,
    key bytea NOT NULL,
    full_key bytea
);
CREATE TABLE relive_ranks (
    episode bigint NOT NULL,
    stratum bytea NOT NULL,
    score double precision NOT NULL
);
CREATE TABLE relive_receipts (
    sender bytea NOT NULL,
    number bigint NOT NULL,
    "time" double precision NOT NULL
);
CREATE TABLE relive_state (
    format bigint NOT NULL,
    retention text NOT NULL,
    clock bigint NOT NULL,
    last_seq bigint NOT NULL,
    writes bigint NOT NULL,
    claimed bigint NOT NULL,
    claimed_steps bigint NOT NULL,
    episodes bigint NOT NULL,
    finished bigint NOT NULL,
    steps bigint NOT NULL,
    added bigint NOT NULL,
    completed bigint NOT NULL,
    removed bigint NOT NULL,
    first_format bigint NOT NULL
);
CREATE TABLE relive_step_ids (
    episode bigint NOT NULL,
    step_id bytea NOT NULL,
    "position" bigint NOT NULL
);
CREATE TABLE relive_step_keys (
    name bytea NOT NULL
);
CREATE TABLE relive_strata (
    stratum bytea NOT NULL,
    size bigint NOT NULL,
    worst_score double precision,
    worst_episode bigint
);
INSERT INTO relive_chunks VALUES (2, -1, 1, 19, '\x28b52ffd241399000093a373756da16781a5746f706963a46d617468e1e84a24');
INSERT INTO relive_chunks VALUES (2, 0, 1, 82, '\x28b52ffd24525d0200040483a9746f6b656e5f696473c7150193a33c69349103c40c050000000600000070110100a86c6f6770726f626600bf000080bea96c6f73735f6d61736b930001010300b81170ef48a6ca6f4b40e6');
INSERT INTO relive_chunks VALUES (3, -1, 1, 19, '\x28b52ffd241399000093a373756da16781a5746f706963a46d617468e1e84a24');
INSERT INTO relive_chunks VALUES (3, 0, 1, 82, '\x28b52ffd24525d0200040483a9746f6b656e5f696473c7150193a33c69349103c40c050000000600000070110100a86c6f6770726f626600bf000080bea96c6f73735f6d61736b930001010300b81170ef48a6ca6f4b40e6');
INSERT INTO relive_chunks VALUES (4, -1, 1, 30, '\x28b52ffd241ef1000093a36f6464c082a5746f706963a4636f6465a3656e7681a56c6576656c02b4d92f83');
INSERT INTO relive_chunks VALUES (4, 0, 1, 65, '\x28b52ffd244109020084a56c61726765c70902400000000000000000a474657874c70a036e61c3af766520eda0bda46e6f6e65c0a66e65737465649181a16192cb3ff8000000000000c307e6fa07');
INSERT INTO relive_chunks VALUES (5, -1, 1, 21, '\x28b52ffd2415a9000093a6726576696577c081a5746f706963a4636f6465bb7c906d');
INSERT INTO relive_chunks VALUES (5, 0, 2, 65, '\x28b52ffd244109020083a26964a162a47374657001a56167656e74a663726974696384a26964a161a47374657000a56167656e74a5636f646572a6726577617264cb3fe00000000000006877715a');
INSERT INTO relive_chunks VALUES (7, -1, 1, 8, '\x28b52ffd240841000093a4706c616ec0807b640dfc');
INSERT INTO relive_chunks VALUES (7, 0, 2, 24, '\x28b52ffd2418c1000082a26964a178a4737465700082a26964a17aa47374657002209ef2c8');
INSERT INTO relive_episodes VALUES (3, '\x6c6f7374', 2, 3, 1, 0, '\xfe', 0, 0, 0.5, NULL, 1, '\x77d3bb882ccf1d7ff03f538992563558', 1, 1798597229.8964224, 0, NULL, 0, 0, NULL);
INSERT INTO relive_episodes VALUES (4, '\xf863303163303030303030303030303030', 3, 4, 1, 0, '\xfe74657874ff6e61c3af766520eda0bdfe', NULL, NULL, 0.25, NULL, 1, '\xc6dd07b5f3cca55035da6b060e0af96a', 0, 1798597229.9241316, 0, NULL, 0, 0, NULL);
INSERT INTO relive_episodes VALUES (5, '\x6c617465', 4, 8, 2, 1, '\xfe6167656e74ff636f646572fe6167656e74ff637269746963fe6964ff61fe6964ff62fe', 0.5, NULL, 1, NULL, 1, '\x', 0, 1798597229.9728844, 0, NULL, 4, 0, '\x3431203120312032');
INSERT INTO relive_episodes VALUES (7, '\x6f70656e', 5, 12, 2, 1, '\xfe6964ff78fe6964ff7afe', NULL, NULL, NULL, NULL, 0, '\x', 0, 1798597230.1917498, 0, NULL, 1, 0, '\x3138203020302031');
INSERT INTO relive_episodes VALUES (2, '\x776f6e', 2, 2, 1, 0, '\xfe', 1, 1, 0.75, 3, 1, '\x7841e586601aa53e19b3ee3ed341dab4', 1, 1798597229.8542717, 1, 1798597230.2276947, 1, 0, NULL);
INSERT INTO relive_groups VALUES (2, '\x416869125dfa348fcc49dba06040f516', 1, 2, 2, 1);
INSERT INTO relive_groups VALUES (3, '\x576d7c1add6503e572cb1da5f9a992a3', 0, 1, 0, 0);
INSERT INTO relive_groups VALUES (4, '\xefa77821936ecc7385e846485a215199', 0, 1, 0, 0);
INSERT INTO relive_groups VALUES (5, '\x86fa04255736a8a1c378a148649117ef', 0, 0, 0, 0);
INSERT INTO relive_labels VALUES (2, '\x7461736b', '\x73756d', NULL);
INSERT INTO relive_labels VALUES (2, '\x67726f7570', '\x67', NULL);
INSERT INTO relive_labels VALUES (2, '\x746f706963', '\x6d617468', NULL);
INSERT INTO relive_labels VALUES (3, '\x7461736b', '\x73756d', NULL);
INSERT INTO relive_labels VALUES (3, '\x67726f7570', '\x67', NULL);
INSERT INTO relive_labels VALUES (3, '\x746f706963', '\x6d617468', NULL);
INSERT INTO relive_labels VALUES (4, '\x7461736b', '\x6f6464', NULL);
INSERT INTO relive_labels VALUES (4, '\x746f706963', '\x636f6465', NULL);
INSERT INTO relive_labels VALUES (4, '\x656e76', '\xfb', NULL);
INSERT INTO relive_labels VALUES (4, '\x656e762e6c6576656c', '\xf863303030303030303030303030303030', NULL);
INSERT INTO relive_labels VALUES (5, '\x7461736b', '\x726576696577', NULL);
INSERT INTO relive_labels VALUES (5, '\x746f706963', '\x636f6465', NULL);
INSERT INTO relive_labels VALUES (7, '\x7461736b', '\x706c616e', NULL);
INSERT INTO relive_ranks VALUES (2, '\x6d617468', 0.75);
INSERT INTO relive_ranks VALUES (3, '\x6d617468', 0.5);
INSERT INTO relive_ranks VALUES (4, '\x636f6465', 0.25);
INSERT INTO relive_ranks VALUES (5, '\x636f6465', 1);
INSERT INTO relive_receipts VALUES ('\xec520d12664aee6f9722feb43237353130', 13, 1798597230.2303169);
INSERT INTO relive_state VALUES (2, '{"capacity": 4, "max_steps": null, "keep": {"by": "quality", "per": "topic", "limit": null}, "rule": "Best"}', 12, 7, 14, 0, 0, 5, 4, 7, 7, 5, 1, 2);
INSERT INTO relive_step_ids VALUES (5, '\x62', 0);
INSERT INTO relive_step_ids VALUES (5, '\x61', 1);
INSERT INTO relive_step_ids VALUES (7, '\x78', 0);
INSERT INTO relive_step_ids VALUES (7, '\x7a', 1);
INSERT INTO relive_step_keys VALUES ('\x6c6f6770726f6273');
INSERT INTO relive_step_keys VALUES ('\x6c6f73735f6d61736b');
INSERT INTO relive_step_keys VALUES ('\x746f6b656e5f696473');
INSERT INTO relive_step_keys VALUES ('\x6c61726765');
INSERT INTO relive_step_keys VALUES ('\x6e6573746564');
INSERT INTO relive_step_keys VALUES ('\x6e65737465642e61');
INSERT INTO relive_step_keys VALUES ('\x6e6f6e65');
INSERT INTO relive_step_keys VALUES ('\x74657874');
INSERT INTO relive_step_keys VALUES ('\x6167656e74');
INSERT INTO relive_step_keys VALUES ('\x6964');
INSERT INTO relive_step_keys VALUES ('\x73746570');
INSERT INTO relive_step_keys VALUES ('\x726577617264');
INSERT INTO relive_strata VALUES ('\x6d617468', 2, 0.5, 3);
INSERT INTO relive_strata VALUES ('\x636f6465', 2, 0.25, 4);
ALTER TABLE ONLY relive_chunks
    ADD CONSTRAINT relive_chunks_pkey PRIMARY KEY (episode, start);
ALTER TABLE ONLY relive_claims
    ADD CONSTRAINT relive_claims_pkey PRIMARY KEY (key);
ALTER TABLE ONLY relive_episodes
    ADD CONSTRAINT relive_episodes_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY relive_groups
    ADD CONSTRAINT relive_groups_pkey PRIMARY KEY (id);
ALTER TABLE ONLY relive_labels
    ADD CONSTRAINT relive_labels_pkey PRIMARY KEY (episode, name);
ALTER TABLE ONLY relive_ranks
    ADD CONSTRAINT relive_ranks_pkey PRIMARY KEY (episode);
ALTER TABLE ONLY relive_receipts
    ADD CONSTRAINT relive_receipts_pkey PRIMARY KEY (sender);
ALTER TABLE ONLY relive_step_ids
    ADD CONSTRAINT relive_step_ids_pkey PRIMARY KEY (episode, step_id);
ALTER TABLE ONLY relive_step_keys
    ADD CONSTRAINT relive_step_keys_pkey PRIMARY KEY (name);
ALTER TABLE ONLY relive_strata
    ADD CONSTRAINT relive_strata_pkey PRIMARY KEY (stratum);
CREATE INDEX relive_episodes_by_created ON relive_episodes USING btree (created, seq);
CREATE INDEX relive_episodes_by_finished ON relive_episodes USING btree (finished, claims, written);
CREATE INDEX relive_episodes_by_group_id ON relive_episodes USING btree (group_id, seq);
CREATE UNIQUE INDEX relive_episodes_by_id ON relive_episodes USING btree (id);
CREATE INDEX relive_episodes_by_length ON relive_episodes USING btree (length, seq);
CREATE INDEX relive_episodes_by_quality ON relive_episodes USING btree (quality, seq) WHERE (quality IS NOT NULL);
CREATE INDEX relive_episodes_by_reward ON relive_episodes USING btree (reward, seq);
CREATE INDEX relive_episodes_by_success ON relive_episodes USING btree (success, seq);
CREATE INDEX relive_episodes_by_uses ON relive_episodes USING btree (uses, seq);
CREATE INDEX relive_episodes_by_version ON relive_episodes USING btree (version, seq);
CREATE UNIQUE INDEX relive_groups_by_digest ON relive_groups USING btree (digest);
CREATE INDEX relive_labels_by_name ON relive_labels USING btree (name, key, episode);
CREATE INDEX relive_ranks_by_stratum ON relive_ranks USING btree (stratum, score, episode);
CREATE INDEX relive_strata_by_size ON relive_strata USING btree (size DESC, worst_score, worst_episode);
CREATE TRIGGER relive_deleted AFTER DELETE ON relive_episodes REFERENCING OLD TABLE AS gone FOR EACH STATEMENT EXECUTE FUNCTION relive_deleted();
