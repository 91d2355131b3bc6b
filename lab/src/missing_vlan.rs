//! A VLAN that a switch port does not carry.

use std::fmt::Write;

use anyhow::Result;
use braid_maps::VlanId;

use crate::Cables;

impl Cables<'_> {
    /// Has the cables drop the frames of one VLAN, or with `None` carry all again.
    pub fn drop_vlan(&self, vlan: Option<VlanId>) -> Result<()> {
        let mut script = String::new();
        for (port, (cable, _)) in self.ports().into_iter().zip(&self.ends) {
            // Deleting a table that may not exist takes declaring it first.
            let table = format!("table netdev vlan{cable}");
            writeln!(script, "{table}\ndelete {table}")?;
            for (hook, vlan) in ["ingress", "egress"].into_iter().zip(vlan.iter().cycle()) {
                let hook_line = format!("type filter hook {hook} device \"{port}\" priority -2");
                writeln!(
                    script,
                    "{table} {{ chain on_{hook} {{ {hook_line}; vlan id {vlan} drop; }}; }}"
                )?;
            }
        }
        self.lab.switches().nft(&script)
    }
}
