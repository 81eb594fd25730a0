// usage: node src/typecheck.mjs DASHBOARD.json...
// Writes the JSON out as TypeScript literals, so that tsc reports unknown keys and bad enum values.
import { spawnSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';

const kinds = { stat: 'Stat', bargauge: 'BarGauge', timeseries: 'TimeSeries', table: 'Table' };
const withCustom = ['timeseries', 'table'];
const dashboards = process.argv.slice(2).map((path) => JSON.parse(readFileSync(path, 'utf8')));
const panels = dashboards.flatMap((dashboard) => dashboard.panels);
// grafana-foundation-sdk 0.0.21 always writes these keys; @grafana/schema does not list them.
for (const v of dashboards.flatMap((dashboard) => dashboard.templating.list)) for (const key of ['auto', 'auto_count', 'auto_min']) delete v[key];
for (const p of panels) if (p.type === 'table') delete p.options.footer;
const claim = (what, value, type) => `/* ${what.replaceAll('*/', '')} */ (${JSON.stringify(value)}) satisfies Json<${type}>;`;

const lines = [
  "import type { Dashboard, Panel } from '@grafana/schema';",
  ...Object.entries(kinds).map(([id, name]) => `import type * as ${id} from '@grafana/schema/dist/esm/raw/composable/${id}/panelcfg/x/${name}PanelCfg_types.gen';`),
  // JSON has no enums, and Grafana fills in missing keys: enums become their values, keys become optional.
  'type Json<T> = T extends string ? `${T}` : T extends object ? { [K in keyof T]?: Json<T[K]> } : T;',
  ...dashboards.map((dashboard) => claim(dashboard.title, { ...dashboard, panels: [] }, 'Dashboard')),
  ...panels.flatMap((p) => [
    claim(p.title, p, 'Panel'),
    claim(`${p.title}: options`, p.options, `${p.type}.Options`),
    ...(withCustom.includes(p.type) ? [claim(`${p.title}: custom`, p.fieldConfig?.defaults?.custom ?? {}, `${p.type}.FieldConfig`)] : []),
  ]),
];
writeFileSync('out/dashboard.ts', lines.join('\n'));
const tsc = spawnSync('node_modules/.bin/tsc', ['out/dashboard.ts', '--noEmit', '--strict', '--skipLibCheck',
  '--target', 'es2022', '--module', 'esnext', '--moduleResolution', 'bundler'], { encoding: 'utf8' });
console.log(tsc.stdout.replace(/^out\/dashboard\.ts\((\d+),\d+\)/gm, (_, n) => lines[n - 1].split(' */')[0].slice(3)) + tsc.stderr || 'types: ok');
process.exitCode = tsc.status ?? 1;
