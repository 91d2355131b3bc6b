# Alert rules for Braid. They expect the scrape job to be named "braid".
groups:
  - name: braid
    rules:
      - alert: BraidDaemonDown
        expr: up{job="braid"} == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Braid's daemon on {{ $labels.instance }} does not answer"
          description: Traffic and failover go on without it, but no new peer is found.

      - alert: BraidCutOff
        expr: braid_health == 2
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot reach a peer, or has no working rail"
          description: Run `braid status` on the node.

      - alert: BraidNoSparePath
        # Wiring that has no spare by design raises nothing. The first release lacks that series.
        expr: (braid_peers_without_spare - braid_peers_built_without_spare or braid_peers_without_spare) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "One more failure would cut {{ $labels.instance }} off from {{ $value }} of its peers"
          description: Run `braid status` on the node.

      - alert: BraidSuspect
        # Every node names the same parts, and each raises one alert.
        expr: max by (kind, ends, fault) (braid_suspect) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Braid suspects the {{ $labels.kind }} at {{ $labels.ends }}: {{ $labels.fault }}"
          description: Run `braid cluster` on any node.

      - alert: BraidRailDown
        expr: braid_rail_state{state="down"} == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "Rail {{ $labels.rail }} of {{ $labels.instance }} is down"
          description: Check the NIC, its cable and its switch port.

      - alert: BraidPathsFailing
        # A rail that is down has an alert of its own.
        expr: >
          sum without (state) (braid_paths{state=~"down|degraded"}) > 0
          unless ignoring (state) braid_rail_state{state="down"} == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Paths over {{ $labels.rail }} of {{ $labels.instance }} are down or degraded"
          description: Run `braid status` and `braid doctor` on the node.

      - alert: BraidRailLeftDrained
        expr: braid_rail_state{state="drained"} == 1
        for: 12h
        labels:
          severity: info
        annotations:
          summary: "Rail {{ $labels.rail }} of {{ $labels.instance }} has been drained for 12 hours"
          description: If the maintenance is over, run `braid undrain` on the node.

      - alert: BraidWarning
        expr: braid_warnings > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Braid on {{ $labels.instance }} has a warning, such as a MAC clash or a full peer table"
          description: Run `braid status` on the node.
