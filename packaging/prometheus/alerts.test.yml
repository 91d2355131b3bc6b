# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a healthy node and a short cut raise nothing
    interval: 1m
    input_series:
      - { series: 'up{job="braid"}', values: 1x20 }
      - { series: braid_health, values: 0x9 2 0x9 }
      - { series: braid_warnings, values: 0x20 }
      - { series: braid_peers_without_spare, values: 0x9 1 0x9 }
      - { series: 'braid_peers_without_spare{instance="one NIC"}', values: 3x20 }
      - { series: 'braid_peers_built_without_spare{instance="one NIC"}', values: 3x20 }
      - { series: 'braid_suspect{kind="cable", ends="n1:eth1", fault="cut"}', values: _x9 1 stale }
      - { series: 'braid_rail_state{rail="eth1", state="up"}', values: 1x20 }
      - { series: 'braid_rail_state{rail="eth1", state="down"}', values: 0x20 }
      - { series: 'braid_paths{rail="eth1", state="up"}', values: 3x20 }
      - { series: 'braid_paths{rail="eth1", state="down"}', values: 0x9 3 0x9 }
    promql_expr_test:
      - expr: max_over_time(ALERTS{alertstate="firing"}[20m])
        eval_time: 20m
        exp_samples: []

  - name: each lasting fault raises its own alert
    interval: 1m
    input_series:
      - { series: 'up{job="braid"}', values: 0x730 }
      - { series: braid_health, values: 2x730 }
      - { series: braid_warnings, values: 1x730 }
      - { series: braid_peers_without_spare, values: 3x730 }
      - { series: 'braid_suspect{instance="a", kind="switch", ends="leaf1", fault="cut"}', values: 1x730 }
      - { series: 'braid_suspect{instance="b", kind="switch", ends="leaf1", fault="cut"}', values: 1x730 }
      - { series: 'braid_rail_state{rail="eth1", state="down"}', values: 1x730 }
      - { series: 'braid_paths{rail="eth1", state="down"}', values: 3x730 }
      - { series: 'braid_rail_state{rail="eth2", state="down"}', values: 0x730 }
      - { series: 'braid_paths{rail="eth2", state="degraded"}', values: 1x730 }
      - { series: 'braid_rail_state{rail="eth3", state="drained"}', values: 1x730 }
      - { series: 'braid_paths{rail="eth3", state="drained"}', values: 3x730 }
    promql_expr_test:
      - expr: count by (alertname, rail) (ALERTS{alertstate="firing"})
        eval_time: 725m
        exp_samples:
          - { labels: '{alertname="BraidDaemonDown"}', value: 1 }
          - { labels: '{alertname="BraidCutOff"}', value: 1 }
          - { labels: '{alertname="BraidNoSparePath"}', value: 1 }
          - { labels: '{alertname="BraidSuspect"}', value: 1 }
          - { labels: '{alertname="BraidRailDown", rail="eth1"}', value: 1 }
          - { labels: '{alertname="BraidPathsFailing", rail="eth2"}', value: 1 }
          - { labels: '{alertname="BraidRailLeftDrained", rail="eth3"}', value: 1 }
          - { labels: '{alertname="BraidWarning"}', value: 1 }
