-- A ledger in format 2, which every later version must open whole. Never regenerate it.
BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('2');
CREATE TABLE budget_openings (
	scope TEXT NOT NULL, 
	start_time DOUBLE NOT NULL, 
	end_time DOUBLE NOT NULL, 
	uses TEXT NOT NULL, 
	PRIMARY KEY (scope, start_time)
);
CREATE TABLE epochs (
	epoch TEXT NOT NULL, 
	node TEXT NOT NULL, 
	run_id INTEGER NOT NULL, 
	exporter_id INTEGER, 
	start_time DOUBLE NOT NULL, 
	last_use_time DOUBLE NOT NULL, 
	scrape_time DOUBLE NOT NULL, 
	ended BOOLEAN NOT NULL, 
	gpu_active_joules DOUBLE NOT NULL, 
	gpu_idle_joules DOUBLE NOT NULL, 
	cpu_active_joules DOUBLE NOT NULL, 
	cpu_idle_joules DOUBLE NOT NULL, 
	dram_active_joules DOUBLE NOT NULL, 
	dram_idle_joules DOUBLE NOT NULL, 
	other_active_joules DOUBLE NOT NULL, 
	other_idle_joules DOUBLE NOT NULL, 
	PRIMARY KEY (epoch, node)
);
INSERT INTO "epochs" VALUES('0-0','n1',1,1,1767225660.0,1767227459.0,1767227459.0,0,269850.0,89950.0,134925.0,44975.0,0.0,0.0,0.0,0.0);
INSERT INTO "epochs" VALUES('0-1','n2',1,2,1767225660.0,1767227459.0,1767227459.0,0,269850.0,89950.0,134925.0,44975.0,0.0,0.0,0.0,0.0);
CREATE TABLE exporters (
	id INTEGER NOT NULL, 
	node TEXT NOT NULL, 
	machine TEXT NOT NULL, 
	scrape_time DOUBLE NOT NULL, 
	duplicate BOOLEAN NOT NULL, 
	details TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "exporters" VALUES(1,'n1','/n1',1767227459.0,0,'{"id":1,"address":["","n1","wattledger","n1:9877"],"machine":"/n1","first_scrape":1767225659.0,"last_scrape":1767227459.0,"scrape_interval":60.0,"turns":[[0.0,1767227459.0]],"duplicate":false,"device_joules":{"cpu/counter/cpu-0":179900.0,"gpu/counter/gpu-0":359800.0},"gap_seconds":0.0,"shortfall_joules":0.0,"unattributed":[]}');
INSERT INTO "exporters" VALUES(2,'n2','/n2',1767227459.0,0,'{"id":2,"address":["","n2","wattledger","n2:9877"],"machine":"/n2","first_scrape":1767225659.0,"last_scrape":1767227459.0,"scrape_interval":60.0,"turns":[[0.0,1767227459.0]],"duplicate":false,"device_joules":{"cpu/counter/cpu-0":179900.0,"gpu/counter/gpu-0":359800.0},"gap_seconds":0.0,"shortfall_joules":0.0,"unattributed":[]}');
CREATE TABLE gaps (
	id TEXT NOT NULL, 
	reason TEXT NOT NULL, 
	start_time DOUBLE NOT NULL, 
	end_time DOUBLE NOT NULL, 
	node TEXT NOT NULL, 
	run_id INTEGER, 
	PRIMARY KEY (id)
);
CREATE TABLE group_days (
	day INTEGER NOT NULL, 
	owner_id INTEGER NOT NULL, 
	factor_set_id INTEGER NOT NULL, 
	kwh DOUBLE NOT NULL, 
	idle_kwh DOUBLE NOT NULL, 
	modelled_kwh DOUBLE NOT NULL, 
	grams DOUBLE NOT NULL, 
	live_grams DOUBLE NOT NULL, 
	first_grams DOUBLE NOT NULL, 
	first_slot INTEGER NOT NULL, 
	slots BLOB NOT NULL, 
	PRIMARY KEY (day, owner_id, factor_set_id)
);
INSERT INTO "group_days" VALUES(20454,1,1,2.99833333333333285075e-01,7.495833333333337678e-02,0.0,107.94,107.94,107.94,0,X'0AD7233DCDCC4C3DCDCC4C3DCDCC4C3DCDCC4C3DCDCC4C3DFD1B213C');
CREATE TABLE intensities (
	grid_zone TEXT NOT NULL, 
	start_time DOUBLE NOT NULL, 
	grams_per_kwh DOUBLE NOT NULL, 
	source TEXT NOT NULL, 
	PRIMARY KEY (grid_zone, start_time)
);
INSERT INTO "intensities" VALUES('DE',1767225600.0,300.0,'prometheus');
INSERT INTO "intensities" VALUES('DE',1767225900.0,300.0,'prometheus');
INSERT INTO "intensities" VALUES('DE',1767226200.0,300.0,'prometheus');
INSERT INTO "intensities" VALUES('DE',1767226500.0,300.0,'prometheus');
INSERT INTO "intensities" VALUES('DE',1767226800.0,300.0,'prometheus');
INSERT INTO "intensities" VALUES('DE',1767227100.0,300.0,'prometheus');
INSERT INTO "intensities" VALUES('DE',1767227400.0,300.0,'prometheus');
INSERT INTO "intensities" VALUES('DE',1767227700.0,300.0,'prometheus, held');
INSERT INTO "intensities" VALUES('DE',1767228000.0,300.0,'prometheus, held');
INSERT INTO "intensities" VALUES('DE',1767228300.0,300.0,'prometheus, held');
INSERT INTO "intensities" VALUES('DE',1767228600.0,300.0,'prometheus, held');
INSERT INTO "intensities" VALUES('DE',1767228900.0,300.0,'prometheus, held');
INSERT INTO "intensities" VALUES('DE',1767229200.0,300.0,'prometheus, held');
INSERT INTO "intensities" VALUES('DE',1767229500.0,300.0,'prometheus, held');
INSERT INTO "intensities" VALUES('DE',1767229800.0,300.0,'prometheus, held');
INSERT INTO "intensities" VALUES('DE',1767230100.0,300.0,'prometheus, held');
INSERT INTO "intensities" VALUES('DE',1767230400.0,300.0,'prometheus, held');
INSERT INTO "intensities" VALUES('DE',1767230700.0,300.0,'prometheus, held');
INSERT INTO "intensities" VALUES('DE',1767231000.0,300.0,'prometheus, held');
INSERT INTO "intensities" VALUES('DE',1767231300.0,300.0,'prometheus, held');
INSERT INTO "intensities" VALUES('DE',1767231600.0,300.0,'prometheus, held');
INSERT INTO "intensities" VALUES('DE',1767231900.0,300.0,'prometheus, held');
INSERT INTO "intensities" VALUES('DE',1767232200.0,300.0,'prometheus, held');
INSERT INTO "intensities" VALUES('DE',1767232500.0,300.0,'prometheus, held');
INSERT INTO "intensities" VALUES('DE',1767232800.0,300.0,'prometheus, held');
INSERT INTO "intensities" VALUES('DE',1767233100.0,300.0,'prometheus, held');
INSERT INTO "intensities" VALUES('DE',1767233400.0,300.0,'prometheus, held');
INSERT INTO "intensities" VALUES('DE',1767233700.0,300.0,'prometheus, held');
INSERT INTO "intensities" VALUES('DE',1767234000.0,300.0,'prometheus, held');
INSERT INTO "intensities" VALUES('DE',1767234300.0,300.0,'prometheus, held');
INSERT INTO "intensities" VALUES('DE',1767234600.0,300.0,'prometheus, held');
CREATE TABLE job_groups (
	id INTEGER NOT NULL, 
	cluster TEXT NOT NULL, 
	scheduler TEXT NOT NULL, 
	team TEXT NOT NULL, 
	user TEXT NOT NULL, 
	grid_zone TEXT NOT NULL, 
	started INTEGER, 
	counted_kwh DOUBLE NOT NULL, 
	counted_idle_kwh DOUBLE NOT NULL, 
	counted_modelled_kwh DOUBLE NOT NULL, 
	counted_live_grams DOUBLE NOT NULL, 
	counted_fixed_grams DOUBLE NOT NULL, 
	counted_yearly_grams DOUBLE NOT NULL, 
	counted_guess_grams DOUBLE NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "job_groups" VALUES(1,'','slurm','physics','ada','DE',1767227460,2.99833333333333285075e-01,7.495833333333337678e-02,0.0,107.94,0.0,0.0,0.0);
CREATE TABLE run_days (
	day INTEGER NOT NULL, 
	owner_id INTEGER NOT NULL, 
	factor_set_id INTEGER NOT NULL, 
	kwh DOUBLE NOT NULL, 
	idle_kwh DOUBLE NOT NULL, 
	modelled_kwh DOUBLE NOT NULL, 
	grams DOUBLE NOT NULL, 
	live_grams DOUBLE NOT NULL, 
	first_grams DOUBLE NOT NULL, 
	first_slot INTEGER NOT NULL, 
	slots BLOB NOT NULL, 
	PRIMARY KEY (day, owner_id, factor_set_id)
);
INSERT INTO "run_days" VALUES(20454,1,1,2.99833333333333285075e-01,7.495833333333337678e-02,0.0,107.94,107.94,107.94,0,X'0AD7233DCDCC4C3DCDCC4C3DCDCC4C3DCDCC4C3DCDCC4C3DFD1B213C');
CREATE TABLE runs (
	id INTEGER NOT NULL, 
	group_id INTEGER NOT NULL, 
	job_id TEXT NOT NULL, 
	job_name TEXT NOT NULL, 
	start_time DOUBLE NOT NULL, 
	end_time DOUBLE NOT NULL, 
	read_time DOUBLE NOT NULL, 
	kwh DOUBLE NOT NULL, 
	grams DOUBLE NOT NULL, 
	started INTEGER, 
	counted_kwh DOUBLE NOT NULL, 
	counted_idle_kwh DOUBLE NOT NULL, 
	counted_modelled_kwh DOUBLE NOT NULL, 
	counted_live_grams DOUBLE NOT NULL, 
	counted_fixed_grams DOUBLE NOT NULL, 
	counted_yearly_grams DOUBLE NOT NULL, 
	counted_guess_grams DOUBLE NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "runs" VALUES(1,1,'7','train',1767225660.0,1767227459.0,1767227460.0,2.99833333333333285075e-01,107.94,1767225660,2.99833333333333285075e-01,7.495833333333337678e-02,0.0,107.94,0.0,0.0,0.0);
CREATE TABLE state (
	name TEXT NOT NULL, 
	value TEXT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "state" VALUES('dataflow','{"read_through":{},"read_from":{},"jobs":{},"resumed":{},"devices":[],"gap_seconds":{}}');
INSERT INTO "state" VALUES('coverage','{"first_scrape":1767225659.0,"read_through":1767227460,"dataflow_from":null,"dataflow_polled":null,"dataflow_imported":false,"first_use":1767225660.0,"last_use":1767227459.0,"counted_from":1767225660.0,"uncounted_until":0.0,"caught_up":true}');
INSERT INTO "state" VALUES('prometheus/http://prometheus:9090','{"minute":1767227400,"counts":{"1767225660":2.0,"1767225720":2.0,"1767225780":2.0,"1767225840":2.0,"1767225900":2.0,"1767225960":2.0,"1767226020":2.0,"1767226080":2.0,"1767226140":2.0,"1767226200":2.0,"1767226260":2.0,"1767226320":2.0,"1767226380":2.0,"1767226440":2.0,"1767226500":2.0,"1767226560":2.0,"1767226620":2.0,"1767226680":2.0,"1767226740":2.0,"1767226800":2.0,"1767226860":2.0,"1767226920":2.0,"1767226980":2.0,"1767227040":2.0,"1767227100":2.0,"1767227160":2.0,"1767227220":2.0,"1767227280":2.0,"1767227340":2.0,"1767227400":2.0}}');
CREATE TABLE factor_sets (
	id INTEGER NOT NULL, 
	cluster TEXT NOT NULL, 
	grid_zone TEXT NOT NULL, 
	pue DOUBLE NOT NULL, 
	grams_per_kwh DOUBLE NOT NULL, 
	origin TEXT NOT NULL, 
	price_per_kwh DOUBLE, 
	currency TEXT NOT NULL, 
	source TEXT NOT NULL, 
	start_time DOUBLE NOT NULL, 
	end_time DOUBLE NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "factor_sets" VALUES(1,'','DE',1.2,400.0,'yearly',0.5,'EUR','exporter',1767225660.0,1767227459.0);
CREATE INDEX runs_job_id ON runs (job_id);
CREATE INDEX runs_read_time ON runs (read_time);
CREATE INDEX runs_job_name ON runs (job_name);
CREATE INDEX epochs_run_id ON epochs (run_id);
CREATE INDEX exporters_node ON exporters (node);
CREATE INDEX exporters_scrape_time ON exporters (scrape_time);
CREATE INDEX exporters_machine ON exporters (machine);
CREATE INDEX run_days_owner_id ON run_days (owner_id);
CREATE INDEX gaps_end_time ON gaps (end_time);
CREATE VIEW usage_by_day AS SELECT g.cluster, g.scheduler, g.team, g."user" AS username, g.grid_zone, d.day * 86400.0 AS day_start_time, d.kwh, d.idle_kwh, d.modelled_kwh, d.grams,
    d.kwh * t.pue AS facility_kwh, d.kwh * t.pue * t.price_per_kwh AS cost, t.currency
        FROM group_days d JOIN job_groups g ON g.id = d.owner_id JOIN factor_sets t ON t.id = d.factor_set_id;
CREATE VIEW jobs AS SELECT r.id AS run_id, r.job_id, r.job_name, g.cluster, g.scheduler, g.team, g."user" AS username, g.grid_zone,
        r.start_time, r.end_time, r.kwh, r.grams
        FROM runs r JOIN job_groups g ON g.id = r.group_id WHERE r.kwh > 0;
CREATE VIEW jobs_by_day AS SELECT d.owner_id AS run_id, d.day * 86400.0 AS day_start_time, d.kwh, d.idle_kwh, d.modelled_kwh, d.grams,
    d.kwh * t.pue AS facility_kwh, d.kwh * t.pue * t.price_per_kwh AS cost, t.currency
        FROM run_days d JOIN factor_sets t ON t.id = d.factor_set_id;
CREATE VIEW jobs_by_node AS SELECT run_id, node, start_time, last_use_time AS end_time,
        gpu_active_joules, gpu_idle_joules, cpu_active_joules, cpu_idle_joules, dram_active_joules, dram_idle_joules, other_active_joules, other_idle_joules
        FROM epochs;
COMMIT;
