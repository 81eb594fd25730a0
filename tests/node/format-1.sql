-- A node's state in format 1, which every later version must open whole. Never regenerate it.
PRAGMA user_version = 1;
CREATE TABLE entries (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
INSERT INTO entries VALUES ('balance/7dcad39cb62b1402', '[[0,0,900000000,0,0,0,0,0],[1800000005.0,1800000015.0],null]');
INSERT INTO entries VALUES ('balance/936bec9b7c8df3dc', '[[0,0,0,100000000,0,0,0,0],[1800000005.0,1800000015.0],null]');
INSERT INTO entries VALUES ('cover', '{"machine":{"node":"n1"},"devices":[{"counter":{"node":"n1","component":"cpu","device":"package-0","method":"counter"},"energy_uj":1000000000,"idle_uj":100000000}],"retired_uj":{},"gap_seconds":{},"scraped_seconds":0.0,"saved":1800000015.0}');
INSERT INTO entries VALUES ('heading/7dcad39cb62b1402', '{"key":"_system/first-boot","name":{"scheduler":"node","job_id":"n1/_system","job_name":"_system","team":"none","user":"none"},"place":{"node":"n1","cluster":"","grid_zone":"DE"},"opened":1800000010.0,"published":true,"served":null,"ended":null}');
INSERT INTO entries VALUES ('heading/936bec9b7c8df3dc', '{"key":"_idle/first-boot","name":{"scheduler":"node","job_id":"n1/_idle","job_name":"_idle","team":"none","user":"none"},"place":{"node":"n1","cluster":"","grid_zone":"DE"},"opened":1800000010.0,"published":true,"served":null,"ended":null}');
INSERT INTO entries VALUES ('marks', '{"boot":{"boot_id":"first-boot","at":{"uptime":1015.0,"awake":1015.0},"busy_us":{"0":7500000,"1":7500000,"2":7500000,"3":7500000},"meters":[["package-0","counter",1500000000,{"uptime":1015.0,"awake":1015.0},"first-boot",["socket 0"]]],"jobs":{},"platform_debt_uj":0},"learned_watts":{},"tariffs":{"DE":{"grid_zone":"DE","grams_per_kwh":342.0,"origin":"yearly","pue":1.5}}}');
INSERT INTO entries VALUES ('sequence', '3');
