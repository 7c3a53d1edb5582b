"""A log's scene as a recording for the Rerun viewer."""

from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from spflow_jax.errors import SpflowError
from spflow_jax.io.ownership import MARK
from spflow_jax.viz.scene import ARROW_SECONDS, SENSOR_COLOR, Scene, speed_colors


def save_recording(path: Path, scene: Scene) -> None:
    """The static scene once, and on the timeline `time` each scan's movers, boxes, arrows and trails."""
    try:
        import rerun as rr
    except ImportError as error:
        raise SpflowError("A .rrd file needs Rerun: pip install 'spflow-jax[rerun]'.") from error
    ramp = (255 * speed_colors()).astype(np.uint8)

    def colors(speeds: object) -> np.ndarray:
        return ramp[(255 * np.clip(np.asarray(speeds) / scene.top_speed, 0, 1)).astype(int)]

    with rr.RecordingStream(MARK) as recording:
        recording.save(path)
        recording.send_recording_name(scene.title)
        recording.log("world", rr.ViewCoordinates.RIGHT_HAND_Z_UP, static=True)
        greys = scene.greys.astype(np.uint8)[:, None].repeat(3, axis=1)
        recording.log("world/static", rr.Points3D(scene.static, colors=greys), static=True)
        for index, frame in enumerate(scene.frames):
            centres = np.reshape([box.centre for box in frame.boxes], (-1, 3))
            travel = ARROW_SECONDS * np.reshape([box.velocity for box in frame.boxes], (-1, 3))
            # A frame of the other hand would mirror a box, which looks the same.
            turns = [Rotation.from_matrix(box.rotation * np.linalg.det(box.rotation)) for box in frame.boxes]
            tints = colors([box.speed for box in frame.boxes])
            trails, speeds = scene.trails(index)
            entities = {
                "movers": rr.Points3D(frame.points, colors=colors(frame.speeds), radii=0.05),
                "boxes": rr.Boxes3D(
                    centers=centres,
                    sizes=np.reshape([box.size for box in frame.boxes], (-1, 3)),
                    quaternions=np.reshape([turn.as_quat() for turn in turns], (-1, 4)),
                    colors=tints,
                    labels=[f"#{box.id} {box.speed:.1f} m/s" for box in frame.boxes],
                ),
                "velocities": rr.Arrows3D(origins=centres, vectors=travel, colors=tints),
                "trails": rr.LineStrips3D(trails, colors=colors(speeds)),
            }
            if frame.has_sensor:
                blue = list(bytes.fromhex(SENSOR_COLOR[1:]))
                entities["sensor"] = rr.Points3D([frame.focus], colors=[blue], radii=0.4)
            recording.set_time("time", duration=frame.time)
            for name, entity in entities.items():
                recording.log(f"world/{name}", entity)
