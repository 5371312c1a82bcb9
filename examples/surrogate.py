"""Size a wing with a drag model that was fitted to simulations."""

import cvxpy as cp
import numpy as np
import pandas as pd

import spectraplex as sx

DENSITY, VISCOSITY = 1.23, 1.78e-5  # air at sea level, in SI units
PAYLOAD = 4000.0  # newtons


def simulate(reynolds, thickness, lift):
    """Stands for a slow simulation of a wing section's drag coefficient."""
    friction = 0.148 * reynolds**-0.2 * (1 + 2 * thickness + 60 * thickness**4)
    return friction + 0.004 * lift**2 + 2e-5 * lift**8 / thickness**2


rng = np.random.default_rng(0)
samples = np.exp(rng.uniform(np.log([5e5, 0.08, 0.2]), np.log([1e7, 0.18, 1.4]), (500, 3)))
runs = pd.DataFrame(samples, columns=["reynolds", "thickness", "lift"])
fit = sx.SpectrahedralRegressor(log=True, cone="gp").fit(runs, simulate(*samples.T))
print(fit.report_)

area, aspect, speed, thickness, lift = (cp.Variable(pos=True) for _ in range(5))
reynolds = DENSITY * speed * (area / aspect) ** 0.5 / VISCOSITY
section = {"reynolds": reynolds, "thickness": thickness, "lift": lift}
section_drag = fit.function_.to_cvxpy(section, gp=True)
pressure = DENSITY * speed**2 / 2
weight = PAYLOAD + 45 * area + 0.8 * aspect**1.5 * area**0.5 / thickness
drag = pressure * (area * (section_drag + lift**2 / (np.pi * aspect)) + 0.03)
problem = cp.Problem(
    cp.Minimize(drag), [weight <= pressure * area * lift, *fit.function_.domain(section)]
)
problem.solve(gp=True)

best = {name: float(expression.value) for name, expression in section.items()}
print(f"\nleast drag {problem.value:.1f} N at {speed.value:.1f} m/s, with {area.value:.1f} m²")
print(f"section drag there: fitted {section_drag.value:.5f}, simulated {simulate(**best):.5f}")
