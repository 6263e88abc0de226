#include "compiler/ops/fitted_functions.h"

#include <numbers>

#include "compiler/ops/formulas.h"

namespace symtrace {
namespace {

/// A polynomial, highest power first, in a variable that runs from -1 to 1 between the two ends.
struct Fit {
  double low;
  double high;
  std::vector<double> coefficients;

  /// The odd and the even powers are summed apart, which halves the chain of dependent steps.
  Tensor operator()(Tensor x) const {
    const Tensor t = (x - (low + high) / 2) * (2 / (high - low));
    const Tensor square = t * t;
    Tensor higher = Operand(coefficients[0]).beside(x);
    Tensor lower = Operand(coefficients[1]).beside(x);
    for (size_t index = 2; index < coefficients.size(); ++index) {
      higher = std::exchange(lower, higher * square + coefficients[index]);
    }
    return higher * t + lower;
  }
};

// scripts/fit_special_functions.py prints these, and says what each stands for.
const Fit kInverseErfCentre = {
    0,
    4,
    {1.684891839e-05, 2.759623278e-05, -0.0003112916171, 0.0002519101893, 0.003454811467,
     -0.01353972025, -0.007872559522, 0.4995363264, 1.377215212}};
const Fit kInverseErfTail = {
    2,
    4,
    {2.877266371e-06, 0.0001265121426, -0.0003285836746, -6.650841321e-05, 0.001502813881,
     -0.003595334374, 0.00568184915, -0.007637245188, 0.009445687243, 1.001674948, 2.832976799}};
const Fit kInverseErfFarTail = {
    4,
    10.2,
    {-5.275088431e-05, 0.000114166048, -0.0001084667416, 0.0001987717139, -0.0004210558053,
     0.0005068505143, 0.0002557970245, -0.00490748985, 3.126329216, 6.969874141}};
const Fit kScaledI0 = {0,
                       1,
                       {-0.003393781173, 0.00267864496, 0.01748121204, -0.01589645297,
                        -0.03875461957, 0.04379839123, 0.04812537489, -0.0777213031, -0.036664555,
                        0.1088549052, 0.02434143284, -0.1460054826, -0.06799702771, 0.1811714767,
                        0.3408354917, 0.357144622, 0.3300077548, 0.3465040625, 0.5854898489}};
const Fit kNearI0 = {
    0,
    4,
    {2.358070001e-06, 0.0001198692335, 0.003928564922, 0.07358985016, 0.6358617282, 1.566082931}};
const Fit kNearK0 = {0,
                     4,
                     {8.337806047e-08, 5.690212024e-06, 0.0002658589225, 0.007776465692,
                      0.1227856201, 0.7812430852, 0.7819051944}};
const Fit kFarK0 = {
    0,
    0.5,
    {-4.141976619e-07, 1.095100739e-06, -2.050479861e-06, 6.663565677e-06, -2.47877991e-05,
     9.96867343e-05, -0.0004797623451, 0.003032875731, -0.03107146196, 1.218595339}};
const Fit kNearJ0 = {0,
                     16,
                     {-3.916699847e-06, 9.253346361e-05, -0.001578950162, 0.01835254325,
                      -0.1310320643, 0.4795281136, -0.5659599737, -0.1965480963}};
const Fit kNearY0 = {0,
                     16,
                     {6.674003287e-06, -0.0001486642557, 0.002351697563, -0.02465983411,
                      0.1503964914, -0.4036971645, 0.05092768816, 0.5583839208}};
const Fit kFarP0 = {0,
                    0.25,
                    {7.304447439e-07, -2.373598495e-06, -5.27002679e-06, 9.71586282e-05,
                     -0.0003312817251, -0.009774342762, 0.5548458473}};
const Fit kFarQ0 = {0,
                    0.25,
                    {-2.062290886e-07, 2.582199329e-07, 2.45595267e-06, -1.529007017e-05,
                     8.045707943e-06, 0.0007518814999, -0.007406264612, -0.5723224027}};
const Fit kScaledI1 = {
    0, 1, {0.003222511547, 0.001179010464, -0.01986414021, -0.004461882664, 0.05569879765,
           0.002697834248, -0.09556895805, 0.01726951354,  0.1160125768,    -0.05789221752,
           -0.1157940121,  0.1098215674,   0.1288066819,   -0.1663702578,   -0.2486064339,
           0.1456814992,   0.7272012384,   1.140378622,    1.2494206,       1.011167454}};
const Fit kNearI1 = {
    0,
    4,
    {1.942041197e-07, 1.179133209e-05, 0.0004792827318, 0.01178569403, 0.1471797367, 0.6358617282}};
const Fit kNearK1 = {0,
                     4,
                     {-4.842585527e-07, -2.728960202e-05, -0.001004688111, -0.02142386102,
                      -0.210681841, -0.4982016204}};
const Fit kFarK1 = {
    0,
    0.5,
    {4.922538504e-07, -1.321531237e-06, 2.56639374e-06, -8.563170203e-06, 3.29049936e-05,
     -0.0001397384022, 0.0007357163568, -0.005566711005, 0.1033497379, 1.36315189}};
const Fit kNearJ1 = {0,
                     16,
                     {-2.518694603e-07, 6.857405162e-06, -0.0001384224074, 0.001973683728,
                      -0.01835270065, 0.09827404942, -0.2397640411, 0.1414899934}};
const Fit kNearY1 = {0,
                     16,
                     {4.400595353e-07, -1.13634688e-05, 0.0002146559268, -0.002806300707,
                      0.02306633986, -0.1007763947, 0.1516679458, 0.08248635006}};
const Fit kFarP1 = {0,
                    0.25,
                    {2.44910438e-07, -3.499633123e-07, -2.894358265e-06, 2.027618839e-05,
                     -1.923066054e-05, -0.001230759736, 0.02413430129, -0.5388663285}};
const Fit kFarQ1 = {0,
                    0.25,
                    {8.653970557e-07, -3.076677158e-06, -5.773961615e-06, 0.0001368203691,
                     -0.0006314595295, -0.02812230921, -0.5915417806}};

/// A function of that order that is smooth at 0, from its fit in x^2.
Tensor near_zero(Tensor x, int order, const Fit& even, const Fit& odd) {
  return order == 0 ? even(x * x) : odd(x * x) * x;
}

/// Far from 0, J + iY is (P + iQ) exp(ix) / sqrt(x). This gives J, or else Y.
Tensor far_wave(Tensor x, int order, bool is_first_kind) {
  const Tensor p = (order == 0 ? kFarP0 : kFarP1)(1 / x);
  const Tensor q = (order == 0 ? kFarQ0 : kFarQ1)(1 / x);
  const Tensor cosine = map(Function::Cos, {x});
  const Tensor sine = map(Function::Sin, {x});
  return (is_first_kind ? p * cosine - q * sine : p * sine + q * cosine) / sqrt(x);
}

}  // namespace

Tensor inverse_erf_ratio(Tensor complement, bool reaches_far) {
  const Tensor w = -log(complement);
  const Tensor root = sqrt(w);
  const Tensor tail = reaches_far ? where(root < kInverseErfTail.high, kInverseErfTail(root),
                                          kInverseErfFarTail(root))
                                  : kInverseErfTail(root);
  return where(w < kInverseErfCentre.high, kInverseErfCentre(w), tail);
}

Tensor bessel_i(Tensor x, int order, bool is_scaled) {
  const Tensor size = abs(x);
  const Tensor u = 4 / (size + 4);
  Tensor scaled = (order == 0 ? kScaledI0 : kScaledI1)(u)*sqrt(u) * 0.5;
  if (order == 1) {
    scaled = scaled * map(Function::CopySign, {where(size < 4, size * (u * 0.25), 1 - u), x});
  }
  if (is_scaled) {
    return scaled;
  }
  const Tensor half = exp(size * 0.5);  // exp itself would overflow before the result does
  return scaled * half * half;
}

// The rest subtract terms that nearly cancel, so they work in f64.

Tensor bessel_k(Tensor x, int order, bool is_scaled) {
  x = convert(x, DType::F64);
  const Tensor smooth = near_zero(x, order, kNearK0, kNearK1);
  const Tensor singular = log(x) * near_zero(x, order, kNearI0, kNearI1);
  const Tensor near = order == 0 ? smooth - singular : smooth + singular + 1 / x;
  const Tensor far = (order == 0 ? kFarK0 : kFarK1)(1 / x) / sqrt(x);
  return convert(is_scaled ? where(x < 2, near * exp(x), far) : where(x < 2, near, far * exp(-x)),
                 DType::F32);
}

Tensor bessel_j(Tensor x, int order) {
  x = convert(x, DType::F64);
  const Tensor far = far_wave(abs(x), order, true);
  return convert(where(abs(x) < 4, near_zero(x, order, kNearJ0, kNearJ1),
                       order == 0 ? far : where(x < 0, -far, far)),
                 DType::F32);
}

Tensor bessel_y(Tensor x, int order) {
  x = convert(x, DType::F64);
  const Tensor singular = log(x) * near_zero(x, order, kNearJ0, kNearJ1);
  const Tensor near = near_zero(x, order, kNearY0, kNearY1) +
                      (order == 0 ? singular : singular - 1 / x) * (2 / std::numbers::pi);
  return convert(where(x < 4, near, far_wave(x, order, false)), DType::F32);
}

}  // namespace symtrace
