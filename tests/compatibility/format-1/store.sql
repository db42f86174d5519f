CREATE TABLE relive_chunks (
    episode bigint NOT NULL,
    start bigint NOT NULL,
    count bigint NOT NULL,
    size bigint NOT NULL,
    data bytea NOT NULL
);
CREATE TABLE relive_cohorts (
    id bigint NOT NULL,
    digest bytea NOT NULL,
    grouped smallint NOT NULL,
    size bigint NOT NULL,
    tally bytea NOT NULL
);
CREATE TABLE relive_episodes (
    seq bigint NOT NULL,
    id bytea NOT NULL,
    cohort bigint NOT NULL,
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
    last_used double precision
);
CREATE TABLE relive_labels (
    episode bigint NOT NULL,
    name bytea NOT NULL,
    key bytea NOT NULL,
    full_key bytea
);
CREATE TABLE relive_names (
    scope smallint NOT NULL,
    name bytea NOT NULL,
    holders bigint NOT NULL,
    long_text smallint NOT NULL
);
CREATE TABLE relive_ranks (
    episode bigint NOT NULL,
    stratum bytea NOT NULL,
    score double precision NOT NULL
);
CREATE TABLE relive_state (
    format bigint NOT NULL,
    retention text NOT NULL,
    clock bigint NOT NULL,
    last_seq bigint NOT NULL,
    last_cohort bigint NOT NULL,
    largest_cohort bigint NOT NULL,
    step_names bigint NOT NULL,
    episodes bigint NOT NULL,
    finished bigint NOT NULL,
    steps bigint NOT NULL,
    added bigint NOT NULL,
    completed bigint NOT NULL,
    evicted bigint NOT NULL
);
CREATE TABLE relive_steps (
    episode bigint NOT NULL,
    "position" bigint NOT NULL,
    facts bytea NOT NULL,
    step_id bytea,
    sort_key bytea,
    reward double precision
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
INSERT INTO relive_cohorts VALUES (2, '\x416869125dfa348fcc49dba06040f516', 1, 2, '\x32203220312032203020312031');
INSERT INTO relive_cohorts VALUES (3, '\x576d7c1add6503e572cb1da5f9a992a3', 0, 1, '\x31203020302030203020302030');
INSERT INTO relive_cohorts VALUES (4, '\xefa77821936ecc7385e846485a215199', 0, 1, '\x31203020302031203120312031');
INSERT INTO relive_cohorts VALUES (6, '\x86fa04255736a8a1c378a148649117ef', 0, 1, '\x30203020302030203020302030');
INSERT INTO relive_episodes VALUES (3, '\x6c6f7374', 2, 3, 1, 0, '\xfe', 0, 0, 0.5, NULL, 1, '\x77d3bb882ccf1d7ff03f538992563558', 1, 1798525376.9682136, 0, NULL);
INSERT INTO relive_episodes VALUES (4, '\xf863303163303030303030303030303030', 3, 4, 1, 0, '\xfe74657874ff6e61c3af766520eda0bdfe', NULL, NULL, 0.25, NULL, 1, '\xc6dd07b5f3cca55035da6b060e0af96a', 0, 1798525376.9803991, 0, NULL);
INSERT INTO relive_episodes VALUES (5, '\x6c617465', 4, 8, 2, 1, '\xfe6167656e74ff636f646572fe6167656e74ff637269746963fe6964ff61fe6964ff62fe', 0.5, NULL, 1, NULL, 1, '\x', 0, 1798525377.0122142, 0, NULL);
INSERT INTO relive_episodes VALUES (7, '\x6f70656e', 6, 12, 2, 1, '\xfe6964ff78fe6964ff7afe', NULL, NULL, NULL, NULL, 0, '\x', 0, 1798525377.1811545, 0, NULL);
INSERT INTO relive_episodes VALUES (2, '\x776f6e', 2, 2, 1, 0, '\xfe', 1, 1, 0.75, 3, 1, '\x7841e586601aa53e19b3ee3ed341dab4', 1, 1798525376.9332376, 1, 1798525377.212447);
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
INSERT INTO relive_names VALUES (1, '\x6c6f6770726f6273', 0, 0);
INSERT INTO relive_names VALUES (1, '\x6c6f73735f6d61736b', 0, 0);
INSERT INTO relive_names VALUES (1, '\x746f6b656e5f696473', 0, 0);
INSERT INTO relive_names VALUES (0, '\x67726f7570', 2, 0);
INSERT INTO relive_names VALUES (1, '\x6c61726765', 0, 0);
INSERT INTO relive_names VALUES (1, '\x6e6573746564', 0, 0);
INSERT INTO relive_names VALUES (1, '\x6e6f6e65', 0, 0);
INSERT INTO relive_names VALUES (1, '\x74657874', 0, 0);
INSERT INTO relive_names VALUES (2, '\x73746570732e6e6573746564', 0, 0);
INSERT INTO relive_names VALUES (0, '\x656e76', 1, 0);
INSERT INTO relive_names VALUES (0, '\x656e762e6c6576656c', 1, 0);
INSERT INTO relive_names VALUES (1, '\x6167656e74', 0, 0);
INSERT INTO relive_names VALUES (1, '\x6964', 0, 0);
INSERT INTO relive_names VALUES (1, '\x73746570', 0, 0);
INSERT INTO relive_names VALUES (0, '\x746f706963', 4, 0);
INSERT INTO relive_names VALUES (1, '\x726577617264', 0, 0);
INSERT INTO relive_names VALUES (0, '\x7461736b', 5, 0);
INSERT INTO relive_ranks VALUES (2, '\x6d617468', 0.75);
INSERT INTO relive_ranks VALUES (3, '\x6d617468', 0.5);
INSERT INTO relive_ranks VALUES (4, '\x636f6465', 0.25);
INSERT INTO relive_ranks VALUES (5, '\x636f6465', 1);
INSERT INTO relive_state VALUES (1, '{"capacity": 4, "max_steps": null, "keep": {"by": "quality", "per": "topic", "limit": null}, "rule": "Best"}', 12, 7, 6, 2, 11, 5, 4, 7, 7, 5, 1);
INSERT INTO relive_steps VALUES (2, 0, '\xfe746f6b656e5f696473fffbfe6c6f6770726f6273fffbfe6c6f73735f6d61736bfffbfe', NULL, NULL, NULL);
INSERT INTO relive_steps VALUES (3, 0, '\xfe746f6b656e5f696473fffbfe6c6f6770726f6273fffbfe6c6f73735f6d61736bfffbfe', NULL, NULL, NULL);
INSERT INTO relive_steps VALUES (4, 0, '\xfe6c61726765fff863343530303030303030303030303030fe74657874ff6e61c3af766520eda0bdfe6e6573746564fffbfe', NULL, NULL, NULL);
INSERT INTO relive_steps VALUES (5, 0, '\xfe6964ff62fe73746570fff862666630303030303030303030303030fe6167656e74ff637269746963fe', '\x62', '\xf8626666303030303030303030303030300000fd', NULL);
INSERT INTO relive_steps VALUES (5, 1, '\xfe6964ff61fe73746570fff838303030303030303030303030303030fe6167656e74ff636f646572fe726577617264fff862666530303030303030303030303030fe', '\x61', '\xf8383030303030303030303030303030300000fd', 0.5);
INSERT INTO relive_steps VALUES (7, 0, '\xfe6964ff78fe73746570fff838303030303030303030303030303030fe', '\x78', '\xf8383030303030303030303030303030300000fd', NULL);
INSERT INTO relive_steps VALUES (7, 1, '\xfe6964ff7afe73746570fff863303030303030303030303030303030fe', '\x7a', '\xf8633030303030303030303030303030300000fd', NULL);
INSERT INTO relive_strata VALUES ('\x6d617468', 2, 0.5, 3);
INSERT INTO relive_strata VALUES ('\x636f6465', 2, 0.25, 4);
ALTER TABLE ONLY relive_chunks
    ADD CONSTRAINT relive_chunks_pkey PRIMARY KEY (episode, start);
ALTER TABLE ONLY relive_cohorts
    ADD CONSTRAINT relive_cohorts_pkey PRIMARY KEY (id);
ALTER TABLE ONLY relive_episodes
    ADD CONSTRAINT relive_episodes_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY relive_labels
    ADD CONSTRAINT relive_labels_pkey PRIMARY KEY (episode, name);
ALTER TABLE ONLY relive_names
    ADD CONSTRAINT relive_names_pkey PRIMARY KEY (scope, name);
ALTER TABLE ONLY relive_ranks
    ADD CONSTRAINT relive_ranks_pkey PRIMARY KEY (episode);
ALTER TABLE ONLY relive_steps
    ADD CONSTRAINT relive_steps_pkey PRIMARY KEY (episode, "position");
ALTER TABLE ONLY relive_strata
    ADD CONSTRAINT relive_strata_pkey PRIMARY KEY (stratum);
CREATE UNIQUE INDEX relive_cohorts_by_digest ON relive_cohorts USING btree (digest);
CREATE INDEX relive_episodes_by_cohort ON relive_episodes USING btree (cohort, seq);
CREATE INDEX relive_episodes_by_created ON relive_episodes USING btree (created, seq);
CREATE INDEX relive_episodes_by_finished ON relive_episodes USING btree (finished, written);
CREATE UNIQUE INDEX relive_episodes_by_id ON relive_episodes USING btree (id);
CREATE INDEX relive_episodes_by_length ON relive_episodes USING btree (length, seq);
CREATE INDEX relive_episodes_by_quality ON relive_episodes USING btree (quality, seq) WHERE (quality IS NOT NULL);
CREATE INDEX relive_episodes_by_reward ON relive_episodes USING btree (reward, seq);
CREATE INDEX relive_episodes_by_success ON relive_episodes USING btree (success, seq);
CREATE INDEX relive_episodes_by_uses ON relive_episodes USING btree (uses, seq);
CREATE INDEX relive_episodes_by_version ON relive_episodes USING btree (version, seq);
CREATE INDEX relive_labels_by_name ON relive_labels USING btree (name, key, episode);
CREATE INDEX relive_ranks_by_stratum ON relive_ranks USING btree (stratum, score, episode);
CREATE INDEX relive_steps_by_step_id ON relive_steps USING btree (step_id, episode) WHERE (step_id IS NOT NULL);
CREATE INDEX relive_strata_by_size ON relive_strata USING btree (size DESC, worst_score, worst_episode);
