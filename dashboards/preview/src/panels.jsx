// Grafana's panel plugins are not on npm; the components most of them draw with are.
import * as data from '@grafana/data';
import * as ui from '@grafana/ui';
import { TableNG } from '@grafana/ui/unstable';

const none = () => null;
const option = (id, process = data.identityOverrideProcessor, more = {}) =>
  ({ id, path: id, name: id, editor: none, override: none, process, shouldApply: () => true, ...more });
const numeric = { shouldApply: (field) => field.type === 'number' };

data.standardFieldConfigEditorRegistry.setInit(() => [
  ...['unit', 'noValue'].map((id) => option(id, data.stringOverrideProcessor)),
  ...['min', 'max', 'decimals'].map((id) => option(id, data.numberOverrideProcessor, numeric)),
  ...['color', 'links', 'mappings', 'fieldMinMax', 'filterable'].map((id) => option(id)),
  option('displayName', data.displayNameOverrideProcessor, { settings: { expandTemplateVars: true } }),
  option('thresholds', data.thresholdsOverrideProcessor, {
    defaultValue: { mode: 'absolute', steps: [{ value: -Infinity, color: 'green' }, { value: 80, color: 'red' }] },
  }),
]);

const reduced = (p, theme) => data.getFieldDisplayValues({
  data: p.data.series, fieldConfig: p.fieldConfig, replaceVariables: p.replaceVariables, timeZone: p.timeZone, theme,
  reduceOptions: p.options.reduceOptions,
});

// One tile per reduced value: how stat and bar gauge are both laid out.
const tiles = (draw, layout) => (p) => {
  const theme = ui.useTheme2();
  const values = reduced(p, theme);
  return <ui.VizRepeater {...layout(p.options)} width={p.width} height={p.height} source={p.data} renderCounter={p.renderCounter}
    orientation={p.options.orientation} getValues={() => values} getAlignmentFactors={data.getDisplayValueAlignmentFactors}
    renderValue={({ value, ...tile }) => draw(value, { ...p.options, ...tile, theme, value: value.display })} />;
};
const Stat = tiles(
  (_, props) => <ui.BigValue {...props} disableWideLayout={!props.wideLayout} />,
  () => ({ autoGrid: true, itemSpacing: 3 }),
);
const BarGauge = tiles(
  (v, props) => <ui.BarGauge {...props} field={v.field} display={v.view?.getFieldDisplayProcessor(v.colIndex)} valueDisplayMode={props.valueMode} />,
  ({ minVizHeight, maxVizHeight }) => ({ itemSpacing: 10, minVizHeight, maxVizHeight }),
);

const withGaps = (frame) => data.applyNullInsertThreshold({ frame });
const TimeSeries = (p) => <ui.TimeSeries frames={p.data.series.map(withGaps)} structureRev={p.data.structureRev} timeRange={p.timeRange}
  timeZone={p.timeZone} width={p.width} height={p.height} legend={p.options.legend} options={p.options} />;

function Table(p) {
  data.cacheFieldDisplayNames(p.data.series); // without this, headers show the names from before any renaming
  return <TableNG data={p.data.series[p.options.frameIndex ?? 0]} width={p.width} height={p.height} fieldConfig={p.fieldConfig}
    noHeader={p.options.showHeader === false} sortBy={p.options.sortBy} cellHeight={p.options.cellHeight} />;
}

export const drawn = new Map(); // panel id -> the frames it drew, after transformations and overrides

function plugin(View, custom = {}) {
  const isTile = [Stat, BarGauge].includes(View); // These show the text for no value as their value.
  const Panel = (p) => {
    const { colors } = ui.useTheme2();
    drawn.delete(p.id);
    if (!['Done', 'Error'].includes(p.data.state)) return null;
    drawn.set(p.id, p.data);
    if (isTile || p.data.series.some((frame) => frame.length)) return <View {...p} />;
    const centred = { display: 'grid', placeItems: 'center', height: '100%', textAlign: 'center', color: colors.text.secondary };
    return <div style={centred}>{p.fieldConfig.defaults.noValue ?? 'No data'}</div>;
  };
  return new data.PanelPlugin(Panel).useFieldConfig({
    useCustomConfig: (builder) => Object.entries(custom).forEach(([id, defaultValue]) => builder.addCustomEditor(option(id, undefined, { defaultValue }))),
  });
}
const unset = (names) => Object.fromEntries(names.split(' ').map((name) => [name, undefined]));
const graph = {
  ...unset('stacking spanNulls insertNulls lineStyle pointSize barAlignment barWidthFactor thresholdsStyle transform fillBelowTo hideFrom'),
  ...unset('axisPlacement axisLabel axisWidth axisSoftMin axisSoftMax axisGridShow axisCenteredZero axisColorMode scaleDistribution'),
  drawStyle: 'line', lineInterpolation: 'linear', lineWidth: 1, fillOpacity: 0, gradientMode: 'none', showPoints: 'auto',
};
const cells = { ...unset('width minWidth filterable inspect wrapText footer hidden hideFrom'), align: 'auto', cellOptions: { type: 'auto' } };

export const plugins = {
  stat: plugin(Stat),
  bargauge: plugin(BarGauge),
  timeseries: plugin(TimeSeries, graph),
  table: plugin(Table, cells),
};
