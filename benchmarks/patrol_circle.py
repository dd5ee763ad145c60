"""Patrols a 360° panorama with the real detector, and counts the events of each of two complete sweeps.

python -m benchmarks.patrol_circle PANORAMA [AIM_ERROR]

A sweep ends when the search zone, a band around the horizon, is covered.
"""

import asyncio
import json
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import aclosing
from pathlib import Path

from activesearch import images
from activesearch.clock import VirtualClock
from activesearch.geometry import Pose
from activesearch.perceive.classic import Classic
from activesearch.pipeline.outputs import LookResult
from activesearch.pipeline.search_loop import SearchLoop
from activesearch.planning.belief_policy import BeliefPolicy, SearchSpec
from activesearch.planning.policy import Plan
from activesearch.planning.settings import SearchSettings
from activesearch.recognize.detector import Detector
from activesearch.recognize.in_process import InProcessClient
from activesearch.scheduling import sectors
from activesearch.scheduling.settings import PatrolSettings
from activesearch.tracking.events import TrackEvent
from activesearch.zones.zone import Zone, is_monitored
from activesearch_sim.ideal_camera import IdealCamera, build_rig
from activesearch_sim.scenes.rendering import Panorama

ZONES = [Zone(kind="search", pan=(-180, 180), tilt=(-8, 6))]


class SweepCountingPolicy(BeliefPolicy):
    """Increments `sweep_count` each time that its plan changes from uncovered to covered."""

    sweep_count, was_covered = 0, False

    def plan_views(self, current_pose: Pose, pending: Sequence[Pose]) -> Plan:
        plan = super().plan_views(current_pose, pending)
        self.sweep_count += plan.covered and not self.was_covered
        self.was_covered = plan.covered
        return plan


async def main(path: Path, aim_error: float = 0.0) -> None:
    scene, detector = Panorama(images.read(path)), InProcessClient(Detector())
    rig = build_rig(scene, max_zoom=None, aim_error=aim_error)
    patrol_settings = PatrolSettings(sweep_share=1, wide_every_s=600)
    wide_views = sectors.compute_sector_layout(rig, patrol_settings, ZONES).views
    spec = SearchSpec(rig, wide_views, detector.needs, ["person"])
    policy = SweepCountingPolicy(spec, Classic())
    policy.zone_weights[:] = is_monitored(ZONES, policy.grid.subcell_pans, policy.grid.subcell_tilts[:, None])
    camera, settings = IdealCamera(scene, rig, VirtualClock()), SearchSettings(targets=["person"])
    search_loop = SearchLoop(camera, detector, settings, policy=policy, patrol=patrol_settings, zones=ZONES)
    counts_by_sweep, zoomed_octants = [Counter(), Counter()], set()
    async with aclosing(search_loop.run_steps()) as steps:
        async for step in steps:
            if policy.sweep_count == len(counts_by_sweep):
                break
            if isinstance(step, TrackEvent):
                counts_by_sweep[policy.sweep_count][step.kind] += 1
            elif isinstance(step, LookResult):
                counts_by_sweep[policy.sweep_count]["looks"] += 1
                if not step.is_wide:
                    zoomed_octants.add(step.frame.pose.pan % 360 // 45)
    summary = {
        "wide_views": len(wide_views),
        "zoomed_octants": len(zoomed_octants),
        "sweeps": counts_by_sweep,
    }
    print(json.dumps(summary))


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), *map(float, sys.argv[2:])))
