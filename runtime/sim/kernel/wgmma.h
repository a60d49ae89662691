/* wgmma. Each warp has a queue of its own, and a product reads its operands and lands only at the
 * wait that covers it, which in turn comes after all that other warps can do. */
#ifndef SIM_WGMMA_H
#define SIM_WGMMA_H

void sim_forget_products(void);

/* A fault if a product is still in flight, or if the warps of a group have issued different ones.
 */
void sim_check_products_done(void);

#endif
