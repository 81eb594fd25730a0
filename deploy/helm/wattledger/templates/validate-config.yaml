{{- /* What a new pod would refuse only once the old one had been stopped. Each name is spelt as the program reads it. */}}
{{- $config := .Values.config }}
{{- $names := .Files.Get "files/names.json" | fromJson }}
{{- with ($config.grid).zone }}
{{- if not (has (toString . | trim | upper | replace "_" "-") $names.zones) }}
{{- fail (printf "config.grid.zone: unknown zone %q; expected a code such as DE, US-CAL-CISO or world" .) }}
{{- end }}
{{- end }}
{{- with ($config.grid).cloud_region }}
{{- if not (has (regexReplaceAll `(\d)-?[a-z]$` (nospace . | lower) "${1}") $names.regions) }}
{{- fail (printf "config.grid.cloud_region: unknown region %q; expected one such as gcp/europe-west1" .) }}
{{- end }}
{{- end }}
{{- with $config.timezone }}
{{- if not (has . $names.timezones) }}
{{- fail (printf "config.timezone: expected a name such as Europe/Berlin, got %q" .) }}
{{- end }}
{{- end }}
{{- range $config.budgets }}
{{- if not (has (trim .period | lower) $names.periods) }}
{{- fail (printf "config.budgets: expected a period such as day, month, year or run, got %q" .period) }}
{{- else if not (and (regexMatch `\d` .limit) (regexMatch `[\pL\p{Sc}]` .limit)) }}
{{- fail (printf "config.budgets: expected a limit with its unit, such as 500 kg or 2 MWh, got %q" .limit) }}
{{- end }}
{{- end }}
{{- range $section := list "prometheus" "collector" }}
{{- $server := get $config $section | default dict }}
{{- $urls := $server.url | default list }}
{{- range kindIs "string" $urls | ternary (list $urls) $urls }}
{{- if contains "@" . }}
{{- fail (printf "config.%s.url would put its password in a ConfigMap: use basic_auth, with the file in collector.secretName" $section) }}
{{- /* The collector only links to its own address, and sends nothing there. */}}
{{- else if and (eq $section "prometheus") (or $server.token_file $server.basic_auth) (not (regexMatch `(?i)^\s*(https://|(http://)?(localhost|127\.[\d.]+|\[::1\])([:/]|$))` .)) }}
{{- fail "config.prometheus: its token or password would cross the network unencrypted. Give an https:// address" }}
{{- end }}
{{- end }}
{{- end }}
{{- with (($config.meters).redfish).url }}
{{- if not (regexMatch `(?i)^https://[^@]+$` .) }}
{{- fail "config.meters.redfish.url: expected https://HOST, with the user and password in credentials_file" }}
{{- end }}
{{- end }}
